#pragma once

#include "cli/options.hpp"

namespace ksubset::cli {

inline void add_sample(CLI::App& /*app*/) {}

}  // namespace ksubset::cli
