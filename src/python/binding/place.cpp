#include "place.hpp"

#include "openmp_executor.hpp"

namespace ksubset::python {
namespace {

/// A thread keeps this much scratch memory between calls, and frees more.
constexpr Index kMostKeptBytes = Index{64} << 20;

Workspace& thread_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

}  // namespace

CpuScope::CpuScope(const Place& place) : threads_(place.threads), openmp_(place.openmp) {}

CpuScope::~CpuScope() {
  if (thread_workspace().bytes() > kMostKeptBytes) thread_workspace() = Workspace();
}

Execution CpuScope::execution() { return {threads_ > 1 ? this : nullptr, &thread_workspace()}; }

void CpuScope::run(Index count, Task task, void* context) {
  if (openmp_ && OpenMpExecutor::usable()) {
    return OpenMpExecutor(threads_).run(count, task, context);
  }
  // No thread of ours outlives a call, so a fork finds nothing half done.
  ThreadPool(static_cast<int>(detail::lesser<Index>(threads_, count))).run(count, task, context);
}

}  // namespace ksubset::python
