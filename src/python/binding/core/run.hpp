#pragma once

#include <cstdint>
#include <type_traits>

#include "ksubset/core/execution.hpp"
#include "python/binding/core/arguments.hpp"
#include "python/binding/core/signal_watch.hpp"

#if KSUBSET_PYTHON_CUDA
#include "ksubset/cuda/ksubset.hpp"
#endif

namespace ksubset::python {

struct Threads {
  int count = 1;
  /// Whether to use the process's OpenMP threads, which are torch's, if it has any.
  bool openmp = false;
};

/// Which GPU workspace a call needs: none, or that for first or for second derivatives.
enum class Derivatives : std::uint8_t { none, first, second };

/// The threads and the scratch memory of one CPU call, which Ctrl-C can end.
class CpuScope final : Executor {
 public:
  explicit CpuScope(Threads threads);
  ~CpuScope() override;
  [[nodiscard]] Execution execution();

 private:
  [[nodiscard]] int threads() const override { return threads_.count; }
  void run(Index count, Task task, void* context) override;

  Threads threads_;
  /// The thread's own, taken out meanwhile, since a signal handler may make calls too.
  Workspace workspace_;
  SignalWatch signals_;
};

/// Calls `body(execution)` without the GIL. `purpose()` names the call if it runs out of memory.
template <class Purpose, class Body>
decltype(auto) run_on_cpu(Threads threads, Purpose purpose, Body body) {
  return detail::allocating_for(purpose, [&]() -> decltype(auto) {
    const nb::gil_scoped_release unlocked;
    CpuScope scope(threads);
    return body(scope.execution());
  });
}

/// The same, for a `body()` that takes no threads.
template <class Body>
auto run_alone(const char* purpose, Body body) {
  return run_on_cpu(
      {}, [purpose] { return std::string(purpose); },
      [&](const Execution& /*execution*/) { return body(); });
}

template <class AnyExecution>
inline constexpr bool kOnCpu = std::is_same_v<std::remove_cvref_t<AnyExecution>, Execution>;

/// `run_on_cpu`, for what has no GPU kernel.
template <class Body>
void run_on_host(int threads, const Arguments& arguments, Body body) {
  if (arguments.on_gpu()) {
    detail::fail(arguments.function(), arguments.lead_name(), " must be on the CPU");
  }
  run_on_cpu({threads, arguments.lead().is_tensor()}, [&] { return arguments.described(); }, body);
}

/// Calls `body(execution)` without the GIL, with an Execution or a gpu::Execution. An unqualified
/// call in `body` finds the function for either. The arrays' GPU must be the current one; it gets
/// torch's stream, and `workspace_bytes()` from torch's allocator.
template <class Bytes, class Body>
void run_on_device(int threads, const Arguments& arguments, [[maybe_unused]] Bytes workspace_bytes,
                   Body body) {
  if (!arguments.on_gpu()) return run_on_host(threads, arguments, body);
#if KSUBSET_PYTHON_CUDA
  gpu::Execution execution;
  execution.stream = static_cast<cudaStream_t>(arguments.lead().stream());
  execution.workspace_bytes = workspace_bytes();
  OutArray workspace;
  if (execution.workspace_bytes != 0)
    workspace = {InArray::device_bytes(execution.workspace_bytes)};
  execution.workspace = workspace.mutable_data();
  // A launch blocks when the stream's queue is full.
  const nb::gil_scoped_release unlocked;
  body(execution);
#else
  detail::fail(arguments.function(), arguments.lead_name(),
               " is on a GPU, but ksubset was built without CUDA; install it again with nvcc on "
               "the PATH and KSUBSET_CUDA=ON");
#endif
}

/// `run_on_device` for the polynomials and losses: `body(lead, execution)` also gets the typed view
/// of the leading array.
template <class Body>
void run(int threads, const Arguments& arguments, [[maybe_unused]] Index k,
         [[maybe_unused]] Derivatives derivatives, Body body) {
  const auto bytes = [&]() -> std::size_t {
#if KSUBSET_PYTHON_CUDA
    // Any other k is for `body` to report, under its function's name.
    if (derivatives != Derivatives::none && k >= 0 && k <= arguments.cols()) {
      const auto order = derivatives == Derivatives::first ? gpu::Order::first : gpu::Order::second;
      return gpu::workspace_bytes(arguments.rows(), arguments.cols(), k, order);
    }
#endif
    return 0;
  };
  const auto visit = [&](const auto& execution) {
    arguments.visit([&](const auto& lead) { body(lead, execution); });
  };
  run_on_device(threads, arguments, bytes, visit);
}

}  // namespace ksubset::python
