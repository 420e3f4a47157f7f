#pragma once

#include <cstdint>
#include <type_traits>

#include "arguments.hpp"
#include "ksubset/core/execution.hpp"

#if KSUBSET_PYTHON_CUDA
#include "ksubset/cuda/ksubset.hpp"
#endif

namespace ksubset::python {

/// The means that the caller lends to a call. The arrays' device says which half is used.
struct Place {
  int threads = 1;
  /// Whether to use the process's OpenMP threads, if it has any.
  bool openmp = false;
  /// A cudaStream_t of the current device, which must be the arrays'.
  std::uintptr_t stream = 0;
  /// Takes a count of bytes and returns that much device memory, ordered with `stream`.
  nb::object allocate{};
};

/// Which GPU workspace a call needs: none, or that for first or for second derivatives.
enum class Scratch : std::uint8_t { none, first_order, second_order };

/// The threads and the scratch memory of one CPU call.
class CpuScope final : Executor {
 public:
  explicit CpuScope(const Place& place);
  ~CpuScope() override;
  [[nodiscard]] Execution execution();

 private:
  [[nodiscard]] int threads() const override { return threads_; }
  void run(Index count, Task task, void* context) override;

  int threads_;
  bool openmp_;
};

template <class AnyExecution>
inline constexpr bool kOnCpu = std::is_same_v<std::remove_cvref_t<AnyExecution>, Execution>;

/// Calls `body(lead, execution)` without the GIL, with the typed view of the leading array and an
/// Execution or a gpu::Execution. An unqualified call in `body` finds the function for either.
/// `spare`, unless it is empty, is the GPU's workspace, and none is allocated.
template <class Body>
void run(const Place& place, const Arguments& arguments, [[maybe_unused]] Index k,
         [[maybe_unused]] Scratch scratch, Body body,
         [[maybe_unused]] VectorView<double> spare = {}) {
  if (!arguments.on_gpu()) {
    const nb::gil_scoped_release unlocked;
    CpuScope scope(place);
    return arguments.visit([&](const auto& lead) { body(lead, scope.execution()); });
  }
#if KSUBSET_PYTHON_CUDA
  gpu::Execution execution;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has the stream as an integer.
  execution.stream = reinterpret_cast<cudaStream_t>(place.stream);
  OutArray workspace;
  if (spare.size != 0) {
    execution.workspace = spare.data;
    execution.workspace_bytes = static_cast<std::size_t>(spare.size) * sizeof(double);
  } else if (scratch != Scratch::none && k >= 0 && k <= arguments.cols()) {
    // Any other k is for `body` to report, under its function's name.
    const auto order = scratch == Scratch::first_order ? gpu::Order::first : gpu::Order::second;
    const std::size_t bytes = gpu::workspace_bytes(arguments.rows(), arguments.cols(), k, order);
    if (bytes != 0) {
      workspace = nb::cast<OutArray>(place.allocate(bytes), false);
      execution.workspace = workspace.data();
      execution.workspace_bytes = workspace.nbytes();
    }
  }
  // A launch blocks when the stream's queue is full.
  const nb::gil_scoped_release unlocked;
  arguments.visit([&](const auto& lead) { body(lead, execution); });
#else
  detail::fail(arguments.function(), arguments.lead_name(),
               " is on a GPU, but ksubset was built without CUDA; install it again with nvcc on "
               "the PATH and KSUBSET_CUDA=ON");
#endif
}

}  // namespace ksubset::python
