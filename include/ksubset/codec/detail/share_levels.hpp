#pragma once

#include <numeric>

#include "ksubset/codec/quantize.hpp"
#include "ksubset/codec/share.hpp"

namespace ksubset::detail {

/// As `share_weights`, but the values are the levels of a quantiser, rounded to the weights' type.
/// Only levels that occur are listed. Zeros stay 0, whether or not that is a level.
inline SharedWeights share_levels(const AnyInput& weights, const QuantizeOptions& options) {
  const AnyInput flat = as_one_row(weights);
  const Index n = flat.rows * flat.cols;
  const Index codes = Index{1} << options.bits;
  const QuantizedSize size = quantized_size(1, n, options);
  SharedWeights shared{{}, std::vector<std::uint16_t>(n)};
  std::vector<double> levels(codes);
  with_scalar(flat.type, [&]<class T>(T /*zero*/) {
    std::vector<RealOf<T>> parameters(size.parameters);
    std::vector<std::uint32_t> words(size.words);
    quantize(flat, options, parameters, words);
    unpack_codes(words, options.bits, shared.symbols);

    std::vector<std::uint16_t> every_code(codes);
    std::iota(every_code.begin(), every_code.end(), std::uint16_t{0});
    words.resize(packed_words(codes, options.bits));
    pack_codes(every_code, options.bits, words);
    std::vector<T> typed(codes);
    dequantize(words, options, parameters, typed);
    for (Index code = 0; code < codes; ++code) levels[code] = convert<double>(typed[code]) + 0.0;
  });

  // A zero counts as one more code.
  levels.push_back(0);
  const auto for_codes = [&](auto use) {
    for_weight_chunks(flat, best_path(), [&](const WeightChunk& chunk) {
      std::uint16_t* symbols = shared.symbols.data() + chunk.row * flat.cols + chunk.col;
      for (Index i = 0; i < chunk.count; ++i) use(chunk.x[i] == 0 ? codes : symbols[i], symbols[i]);
    });
  };
  std::vector<std::uint16_t> symbol_of(levels.size());
  for_codes([&](Index code, std::uint16_t /*symbol*/) { symbol_of[code] = 1; });
  std::vector<double>& values = shared.values;
  for (Index code = 0; code <= codes; ++code) {
    if (symbol_of[code] != 0) values.push_back(levels[code]);
  }
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  // With all 65,536 levels in use, the lowest but one gives way to the next, to make room for 0.
  if (std::ssize(values) > kMostSymbols) values.erase(values.begin() + (values[1] == 0 ? 2 : 1));
  for (Index code = 0; code <= codes; ++code) {
    symbol_of[code] = static_cast<std::uint16_t>(
        std::lower_bound(values.begin(), values.end(), levels[code]) - values.begin());
  }
  for_codes([&](Index code, std::uint16_t& symbol) { symbol = symbol_of[code]; });
  return shared;
}

}  // namespace ksubset::detail
