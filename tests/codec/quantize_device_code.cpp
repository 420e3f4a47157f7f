// The GPU's jobs on the host: every task in turn, and within a team every lane in turn.

#include <array>
#include <cstring>
#include <utility>

#include "codec/quantize_backend.hpp"
#include "ksubset/cuda/detail/quantize_plan.hpp"

namespace ksubset::test {
namespace {

template <int Size>
struct HostTeam {
  template <class T>
  using Each = std::array<T, Size>;

  /// Backwards in every other task, so that a lane cannot lean on the work of its neighbours.
  bool backwards;

  template <class Work>
  void each(Work work) const {
    for (int lane = 0; lane < Size; ++lane) work(backwards ? Size - 1 - lane : lane);
  }
  void report(Index* status, Index index) const {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(*status)) *status = index;
  }
};

struct HostDevice {
  template <class Job>
  void launch(const Job& job) {
    typename Job::Shared shared;
    for (Index task = 0; task < job.tasks(); ++task) {
      std::memset(static_cast<void*>(&shared), 0xff, sizeof shared);
      job.run(HostTeam<Job::kTeam>{task % 2 == 1}, task, shared);
    }
  }
  static void clear(Index* status) { *status = -1; }
};

}  // namespace

void encode_by_device_code(const StoredItems& x, const QuantizeOptions& options, RandomState random,
                           bool fit, Path path, Encoded& out) {
  const AnyInput items = x.view(x.bytes.data());
  StoredItems& parameters = out.parameters;
  const auto call = fit ? detail::QuantizeCall::fitting(
                              items, options, parameters.view(parameters.bytes.data()), out.words)
                        : detail::QuantizeCall(
                              "quantize_with", items, options,
                              parameters.view(std::as_const(parameters.bytes).data()), out.words);
  std::vector<std::byte> workspace(gpu::detail::measure_bytes(call.groups));
  out.status = 0;
  HostDevice device;
  gpu::detail::enqueue_quantize(device, call, &out.status, random, workspace.data(),
                                path == Path::general);
}

void decode_by_device_code(const Encoded& encoded, const QuantizeOptions& options, Path path,
                           StoredItems& out) {
  const AnyInput parameters = encoded.parameters.view(encoded.parameters.bytes.data());
  HostDevice device;
  gpu::detail::enqueue_dequantize(device,
                                  {encoded.words, options, parameters, out.view(out.bytes.data())},
                                  path == Path::general);
}

}  // namespace ksubset::test
