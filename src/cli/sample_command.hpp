#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/reader.hpp"
#include "ksubset/sampling/options.hpp"

namespace ksubset::cli {

struct SampleArguments {
  std::string weights;
  /// Its column is --column, and its side column --name-column.
  io::ReadOptions reading;
  /// From 1; 0 if the file has only one list.
  Index row = 0;
  /// Columns of a table, or empty.
  std::string strata;
  std::string ids;

  /// Negative where not given.
  Index k = -1;
  Index min_k = -1;
  Index counts = -1;
  std::optional<double> ratio;
  std::optional<double> share;

  Design design = Design::systematic;
  double epsilon = 0;
  bool unscaled = false;
  std::optional<std::uint64_t> seed;
  /// 0 is every core that the process may use.
  int threads = 0;

  std::string output;
  bool json = false;
  bool whole_rows = false;
};

/// `ksubset sample`. Throws std::invalid_argument for arguments that do not go together.
void run_sample(const SampleArguments& arguments);

}  // namespace ksubset::cli
