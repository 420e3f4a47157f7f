#pragma once

#include <optional>
#include <string>

#include "io/reader.hpp"
#include "ksubset/sampling/designs.hpp"

namespace ksubset::cli {

struct EstimateArguments {
  std::string sample;
  io::ReadOptions reading{io::Purpose::list};

  /// Columns, or empty.
  std::string column;
  std::string per;
  std::string by;
  std::string strata;

  std::optional<Design> design;
  bool mean = false;
  double level = 0.95;
  bool json = false;
};

/// `ksubset estimate`. Throws std::invalid_argument for arguments that do not go together.
void run_estimate(const EstimateArguments& arguments);

}  // namespace ksubset::cli
