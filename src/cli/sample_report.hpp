#pragma once

#include <cstdint>

#include "io/output_file.hpp"
#include "io/reader.hpp"
#include "ksubset/sampling/drawn_sample.hpp"

namespace ksubset::cli {

/// What whole rows get besides their probability and scale. `ksubset estimate` reads them.
inline constexpr const char* kIndexColumn = "sample_index";
inline constexpr const char* kSizeColumn = "sample_size";
inline constexpr const char* kDesignColumn = "sample_design";
inline constexpr const char* kStratumColumn = "sample_stratum";

/// The columns of a table that are written out again.
struct RowColumns {
  char delimiter;
  /// The cells are not changed, so the added numbers are written as those are.
  bool decimal_comma;
  std::vector<std::string> names;
  std::vector<bool> skipped;

  /// Refuses a table that has a column of a name that is added.
  RowColumns(const io::MatrixInfo& info, const io::ReadOptions& options);
};

struct DrawnSample : Sample {
  SampleOptions options;
  std::uint64_t seed = 0;
  Index items = 0;
  /// For each drawn item: its line if there are `columns`, or else its name if it is `named`.
  std::vector<std::string> texts;
  bool named = false;
  std::optional<RowColumns> columns;
  /// The strata's labels, by number.
  std::vector<std::string> labels;
};

/// A header, and a line for each drawn item.
void write_sample_table(io::OutputFile& file, const DrawnSample& sample, char delimiter);

void write_sample_json(io::OutputFile& file, const DrawnSample& sample);

}  // namespace ksubset::cli
