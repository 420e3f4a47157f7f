#pragma once

#include "ksubset/core/arena.hpp"
#include "ksubset/core/error.hpp"
#include "ksubset/core/execution.hpp"

namespace ksubset::detail {

inline Path resolve_path(const char* function, Path path) {
  if (path == Path::best) return best_path();
  if (!supported(path)) fail(function, "path is ", name(path), ", which this processor lacks");
  return path;
}

/// Calls `worker.run(begin, end)` on ranges that cover the rows, and returns the sum of what those
/// calls return. `make_worker(arena)` takes one thread's scratch memory from the arena. The ranges
/// depend on the shape alone, so the sum has the same bits at any thread count.
template <class MakeWorker>
double parallel_rows(const Execution& execution, Index rows, Index cols, MakeWorker make_worker) {
  // A task is some tens of microseconds: a row costs about as much as 128 more columns would.
  constexpr Index kTaskItems = 16384;
  constexpr Index kMostTasks = 4096;
  Index grain = greater(ceil_div(kTaskItems, cols + 128), ceil_div(rows, kMostTasks));
  if (grain > 4)
    grain = round_up(grain, 16);  // Short rows are worked on a vector of rows at a time.
  const Index tasks = ceil_div(rows, grain);
  if (tasks == 0) return 0;
  const int threads =
      execution.executor != nullptr && tasks > 1 ? execution.executor->threads() : 1;

  Arena counter(nullptr, Workspace::kAlignment);
  make_worker(counter);
  const Index worker_bytes = counter.used();
  Workspace own;
  Workspace& workspace = execution.workspace != nullptr ? *execution.workspace : own;
  auto* scratch = static_cast<std::byte*>(
      workspace.reserve(threads * worker_bytes + tasks * static_cast<Index>(sizeof(double))));
  auto* sums = reinterpret_cast<double*>(scratch + threads * worker_bytes);

  auto body = [&](Index task, int thread) {
    Arena arena(scratch + thread * worker_bytes, Workspace::kAlignment);
    sums[task] = make_worker(arena).run(task * grain, lesser(rows, (task + 1) * grain));
  };
  if (threads == 1) {
    for (Index task = 0; task < tasks; ++task) body(task, 0);
  } else {
    const auto call = [](void* context, Index task, int thread) {
      (*static_cast<decltype(body)*>(context))(task, thread);
    };
    execution.executor->run(tasks, call, &body);
  }
  double total = 0;
  for (Index task = 0; task < tasks; ++task) total += sums[task];
  return total;
}

}  // namespace ksubset::detail
