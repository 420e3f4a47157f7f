#pragma once

#include <cstdint>

#include "cli/sample_weights.hpp"
#include "io/output_file.hpp"
#include "ksubset/sampling/options.hpp"

namespace ksubset::cli {

struct DrawnSample {
  SampleOptions options;
  std::uint64_t seed = 0;
  std::vector<Index> index;
  std::vector<double> probability;
  std::vector<double> scale;
};

/// A header, and a line for each drawn item.
void write_sample_table(io::OutputFile& file, const DrawnSample& sample, const WeightList& items,
                        char delimiter);

void write_sample_json(io::OutputFile& file, const DrawnSample& sample, const WeightList& items);

}  // namespace ksubset::cli
