#pragma once

#include <sched.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "io/output_file.hpp"
#include "ksubset/core/executor.hpp"

// What every subcommand does before its own work.
namespace ksubset::cli {

/// Refuses the arguments, which ends the program with status 2.
template <class... Parts>
[[noreturn]] void misuse(const Parts&... parts) {
  throw std::invalid_argument(io::concat(parts...));
}

inline int usable_cores() {
#ifdef CPU_COUNT
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

/// 0 is every core that the process may use. Signals are left to the thread that owns the outputs.
inline std::unique_ptr<ThreadPool> start_threads(int threads) {
  const io::SignalBlock block;
  return std::make_unique<ThreadPool>(threads > 0 ? threads : usable_cores());
}

}  // namespace ksubset::cli
