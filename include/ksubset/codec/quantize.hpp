#pragma once

#include <cstdint>
#include <span>

#include "ksubset/codec/bit_packing.hpp"
#include "ksubset/codec/detail/quantize_cpu.hpp"
#include "ksubset/codec/quantize_options.hpp"
#include "ksubset/core/rows.hpp"

// Quantisers with packed output. For every function here:
//  - The items are a matrix of any Scalar with any strides, or a vector, which is one row.
//  - quantized_size gives the lengths of `parameters` and `words`. Group after group, `parameters`
//    holds low and high, or AdaptivFloat's bias. They are floats, but doubles if x is.
//  - `words` is packed as by pack_codes, and each group starts a new word.
//  - Results have the same bits on every Path and at any thread count.
//  - Bad options, sizes and parameters throw std::invalid_argument. So does an item that is NaN or
//    infinite: the message names the first, and the outputs then hold anything.

namespace ksubset {

/// Fits the parameters to `x` and writes its codes. `random` is for stochastic rounding.
inline void quantize(const InputRows& x, const QuantizeOptions& options,
                     const AnyOutput& parameters, std::span<std::uint32_t> words,
                     RandomState random = {}, const Execution& execution = {}) {
  detail::run_quantize(detail::QuantizeCall::fitting(x, options, parameters, words), random,
                       execution);
}

/// Writes the codes of `x` under given parameters. Items beyond their range saturate.
inline void quantize_with(const InputRows& x, const QuantizeOptions& options,
                          const AnyInput& parameters, std::span<std::uint32_t> words,
                          RandomState random = {}, const Execution& execution = {}) {
  detail::run_quantize({"quantize_with", x, options, parameters, words}, random, execution);
}

/// Writes the values of the codes to `out`, which has the shape that x had, and any Scalar type.
inline void dequantize(std::span<const std::uint32_t> words, const QuantizeOptions& options,
                       const AnyInput& parameters, const OutputRows& out,
                       const Execution& execution = {}) {
  detail::run_dequantize({words, options, parameters, out}, execution);
}

}  // namespace ksubset
