// The quantisers on the GPU, beside a device-to-device copy of their input. Quantising, with its
// statistics and packing, is meant to take at most twice as long. Both are timed as graph replays.

#include "ksubset/cuda/quantize.hpp"
#include "ratio.hpp"
#include "support/device.hpp"

namespace ksubset::bench {
namespace {

/// The arguments are the rows, their length, the scheme, the bits and the clipping. If there are
/// several rows, each is a group.
template <class T, bool Decode>
void codec_beside_device_copy(benchmark::State& state) {
  if (!test::has_gpu()) return state.SkipWithError("no GPU");
  const Index rows = state.range(0);
  const Index cols = state.range(1);
  const QuantizeOptions options{.scheme = static_cast<QuantizeScheme>(state.range(2)),
                                .bits = static_cast<int>(state.range(3)),
                                .clipping = static_cast<Clipping>(state.range(4)),
                                .per_row = rows > 1};
  const QuantizedSize size = quantized_size(rows, cols, options);
  const test::DeviceArray<T> x(Problem<T>(rows, cols, 1).scores);
  const test::DeviceArray<T> out(x.size());
  const test::DeviceArray<float> parameters(size.parameters);
  const test::DeviceArray<std::uint32_t> words(size.words);
  const test::DeviceArray<Index> status(1);
  const test::DeviceArray<std::byte> workspace(gpu::quantize_workspace_bytes(rows, cols, options));
  const VectorView stored(parameters.data(), size.parameters);

  test::Graph encode([&](cudaStream_t stream) {
    gpu::quantize(MatrixView(x.data(), rows, cols), options, stored, {words.data(), words.size()},
                  status.data(), {}, {workspace.data(), workspace.size(), stream});
  });
  test::Graph decode([&](cudaStream_t stream) {
    gpu::dequantize({words.data(), words.size()}, options, stored,
                    MatrixView(out.data(), rows, cols), {.stream = stream});
  });
  const std::size_t bytes = x.size() * sizeof(T);
  test::Graph copy([&](cudaStream_t stream) {
    test::check(cudaMemcpyAsync(out.data(), x.data(), bytes, cudaMemcpyDeviceToDevice, stream));
  });
  encode.seconds_each(1);
  compare(
      state, "copy", [&] { return (Decode ? decode : encode).seconds_each(10); },
      [&] { return copy.seconds_each(10); });
  // Quantising reads the items twice.
  state.SetBytesProcessed(state.iterations() *
                          ((Decode ? 1 : 2) * static_cast<Index>(bytes) + 4 * size.words));
  state.SetLabel(name(options.scheme));
}

void gpu_codec_cases(benchmark::internal::Benchmark* b) {
  b->ArgNames({"rows", "n", "scheme", "bits", "clipping"})
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond)
      ->Iterations(15);
  constexpr Index kItems = 1 << 26;
  for (const Index bits : {1, 2, 4, 6, 8, 16}) b->Args({1, kItems, 0, bits, 0});
  for (const Index scheme : {1, 2, 3}) b->Args({1, kItems, scheme, 8, 0});
  b->Args({1, kItems, 0, 4, 1})->Args({1, kItems / 16, 0, 8, 0});
  for (const Index cols : {768, 197 * 768}) b->Args({kItems / cols, cols, 0, 8, 0});
}

void gpu_quantize_float32(benchmark::State& state) {
  codec_beside_device_copy<float, false>(state);
}
void gpu_quantize_bfloat16(benchmark::State& state) {
  codec_beside_device_copy<BFloat16, false>(state);
}
void gpu_dequantize_float32(benchmark::State& state) {
  codec_beside_device_copy<float, true>(state);
}

BENCHMARK(gpu_quantize_float32)->Apply(gpu_codec_cases);
BENCHMARK(gpu_quantize_bfloat16)->Apply(gpu_codec_cases);
BENCHMARK(gpu_dequantize_float32)->Apply(gpu_codec_cases);

}  // namespace
}  // namespace ksubset::bench
