// The quantisers on one thread, beside a copy of their input. bench/python/quantize_bench.py sets
// them beside NumPy.

#include "ksubset/codec/quantize.hpp"

#include <cstring>

#include "ratio.hpp"

namespace ksubset::bench {
namespace {

/// The arguments are the rows, their length, the scheme, the bits, the clipping and the Path. If
/// there are several rows, each is a group.
template <class T, bool Decode>
void codec_beside_copy(benchmark::State& state) {
  const Index rows = state.range(0);
  const Index cols = state.range(1);
  const QuantizeOptions options{.scheme = static_cast<QuantizeScheme>(state.range(2)),
                                .bits = static_cast<int>(state.range(3)),
                                .clipping = static_cast<Clipping>(state.range(4)),
                                .per_row = rows > 1};
  const Execution execution{.path = static_cast<Path>(state.range(5))};
  if (!supported(execution.path)) return state.SkipWithError("this processor lacks the path");
  const std::vector<T> x = Problem<T>(rows, cols, 1).scores;
  std::vector<T> out(x.size());
  const QuantizedSize size = quantized_size(rows, cols, options);
  std::vector<float> parameters(size.parameters);
  std::vector<std::uint32_t> words(size.words);
  const auto encode = [&] {
    quantize(MatrixView(x.data(), rows, cols), options, parameters, words, {}, execution);
  };
  const auto decode = [&] {
    dequantize(words, options, parameters, MatrixView(out.data(), rows, cols), execution);
  };
  const auto copy = [&] {
    std::memcpy(out.data(), x.data(), x.size() * sizeof(T));
    benchmark::ClobberMemory();
  };
  encode();
  compare(
      state, "copy", [&] { return Decode ? seconds_of(decode) : seconds_of(encode); },
      [&] { return seconds_of(copy); });
  state.counters["ns_an_item"] = 1e3 * state.counters["us"] / static_cast<double>(rows * cols);
  state.SetLabel(std::string(name(options.scheme)) + ' ' + name(execution.path));
}

void codec_cases(benchmark::internal::Benchmark* b) {
  b->ArgNames({"rows", "n", "scheme", "bits", "clipping", "path"})
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond)
      ->Iterations(21);
  constexpr Index kItems = 1 << 20;
  for (const Index bits : {1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16}) b->Args({1, kItems, 0, bits, 0, 0});
  for (const Index scheme : {1, 2, 3}) b->Args({1, kItems, scheme, 8, 0, 0});
  b->Args({1, kItems, 0, 4, 1, 0});
  for (const Index cols : {64, 768, 16384}) b->Args({kItems / cols, cols, 0, 8, 0, 0});
  for (const Path path : {Path::avx512, Path::avx2, Path::portable, Path::general}) {
    if (supported(path)) b->Args({1, kItems, 0, 6, 0, static_cast<Index>(path)});
  }
}

void quantize_float32(benchmark::State& state) { codec_beside_copy<float, false>(state); }
void quantize_bfloat16(benchmark::State& state) { codec_beside_copy<BFloat16, false>(state); }
void dequantize_float32(benchmark::State& state) { codec_beside_copy<float, true>(state); }

BENCHMARK(quantize_float32)->Apply(codec_cases);
BENCHMARK(quantize_bfloat16)->Apply(codec_cases);
BENCHMARK(dequantize_float32)->Apply(codec_cases);

}  // namespace
}  // namespace ksubset::bench
