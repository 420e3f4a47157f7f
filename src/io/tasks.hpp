#pragma once

#include <algorithm>
#include <exception>
#include <vector>

#include "ksubset/core/executor.hpp"

namespace ksubset::io {

/// Calls `body(begin, end)` on ranges that cover [0, count), of at least `grain` items where there
/// are that many. Of several errors the earliest range's is thrown, so that a message does not
/// depend on the number of threads.
template <class Body>
void for_ranges(Executor* executor, Index count, Index grain, Body body) {
  const Index tasks = executor == nullptr || executor->threads() == 1
                          ? 1
                          : std::min(count / grain, Index{4} * executor->threads());
  if (tasks <= 1) return body(Index{0}, count);
  std::vector<std::exception_ptr> errors(tasks);
  auto run = [&](Index task) {
    try {
      body(count * task / tasks, count * (task + 1) / tasks);
    } catch (...) {
      errors[task] = std::current_exception();
    }
  };
  detail::run_tasks(*executor, tasks, run);
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace ksubset::io
