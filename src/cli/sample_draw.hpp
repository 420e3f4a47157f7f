#pragma once

#include "cli/sample_command.hpp"
#include "cli/sample_report.hpp"
#include "ksubset/core/executor.hpp"

namespace ksubset::cli {

/// Reads the file and draws from it. Throws io::FileError.
DrawnSample draw_sample(const SampleArguments& arguments, std::uint64_t seed, Executor& executor);

}  // namespace ksubset::cli
