#include "openmp_executor.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <exception>

namespace ksubset::python {
namespace {

/// What GCC turns `#pragma omp parallel` into. LLVM's and Intel's runtimes export it too.
using Parallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

Parallel parallel() {
  static const auto entry = reinterpret_cast<Parallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  return entry;
}

std::atomic<bool> forked = false;

struct Region {
  Index count;
  Executor::Task task;
  void* context;
  std::atomic<Index> next = 0;
  std::atomic<int> workers = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error{};

  static void join(void* data) {
    Region& region = *static_cast<Region*>(data);
    const int worker = region.workers++;
    try {
      for (Index i = region.next++; i < region.count; i = region.next++) {
        region.task(region.context, i, worker);
      }
    } catch (...) {
      if (!region.failed.exchange(true)) region.error = std::current_exception();
    }
  }
};

}  // namespace

void OpenMpExecutor::watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool OpenMpExecutor::usable() { return !forked && parallel() != nullptr; }

void OpenMpExecutor::run(Index count, Task task, void* context) {
  Region region{count, task, context};
  // The whole team even for few tasks: GNU OpenMP ends the threads that a region leaves out.
  parallel()(&Region::join, &region, static_cast<unsigned>(threads_), 0);
  if (region.error) std::rethrow_exception(region.error);
}

}  // namespace ksubset::python
