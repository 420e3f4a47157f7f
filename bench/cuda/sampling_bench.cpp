// The samplers on the GPU, beside a device-to-device copy of the weights, as graph replays.

#include "ksubset/cuda/sample.hpp"
#include "ratio.hpp"
#include "support/device.hpp"

namespace ksubset::bench {
namespace {

enum class SamplerCall : std::uint8_t { sample, logits, probabilities };

/// The arguments are rows, n and k.
void sampler_beside_copy(benchmark::State& state, Design design, SamplerCall call) {
  if (!test::has_gpu()) return state.SkipWithError("no GPU");
  const Index rows = state.range(0);
  const Index n = state.range(1);
  const SampleOptions options{state.range(2), design};
  const Index width = sample_width(design, n, options.k);
  std::vector<float> values = Problem<float>(rows, n, 1).scores;
  if (call != SamplerCall::logits) {
    for (float& x : values) x = std::exp(x);
  }
  const test::DeviceArray<float> weights(values);
  const test::DeviceArray<float> out(weights.size());
  const test::DeviceArray<Index> index(rows * width);
  const test::DeviceArray<std::byte> workspace(gpu::sample_workspace_bytes(rows, n, options));

  test::Graph subject([&](cudaStream_t stream) {
    const gpu::Execution execution{workspace.data(), workspace.size(), stream};
    const MatrixView in(weights.data(), rows, n);
    const SampleOutputs outputs{MatrixView(index.data(), rows, width),
                                MatrixView(out.data(), rows, width)};
    if (call == SamplerCall::sample) {
      gpu::sample(in, options, RandomState{1}, outputs, nullptr, execution);
    } else if (call == SamplerCall::logits) {
      gpu::sample_logits(in, options.k, RandomState{1}, outputs, nullptr, execution);
    } else {
      gpu::inclusion_probabilities(in, options, MatrixView(out.data(), rows, n), nullptr,
                                   execution);
    }
  });
  const std::size_t bytes = weights.size() * sizeof(float);
  test::Graph copy([&](cudaStream_t stream) {
    test::check(
        cudaMemcpyAsync(out.data(), weights.data(), bytes, cudaMemcpyDeviceToDevice, stream));
  });
  compare(
      state, "copy", [&] { return subject.seconds_each(10); },
      [&] { return copy.seconds_each(10); });
  state.SetItemsProcessed(state.iterations() * rows * n);
  state.SetBytesProcessed(state.iterations() * static_cast<Index>(bytes));
}

const bool kGpuSamplersRegistered = [] {
  const auto add = [](const std::string& label, Design design, SamplerCall call) {
    benchmark::RegisterBenchmark(("sample/" + label).c_str(), sampler_beside_copy, design, call)
        ->ArgNames({"rows", "n", "k"})
        ->Args({1, 640, 320})
        ->Args({16384, 64, 4})
        ->Args({1024, 32768, 64})
        ->Args({1, 1 << 24, 100000})
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  };
  for (const Design design : kDesigns) add(name(design), design, SamplerCall::sample);
  add("logits", Design::conditional_poisson, SamplerCall::logits);
  add("probabilities", Design::systematic, SamplerCall::probabilities);
  return true;
}();

}  // namespace
}  // namespace ksubset::bench
