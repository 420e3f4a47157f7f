#pragma once

#include "cli/options.hpp"

namespace ksubset::cli {

inline void add_model_commands(CLI::App& /*app*/) {}

}  // namespace ksubset::cli
