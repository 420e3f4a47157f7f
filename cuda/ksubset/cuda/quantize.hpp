#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ksubset/codec/quantize_options.hpp"
#include "ksubset/core/rows.hpp"
#include "ksubset/cuda/execution.hpp"
#include "ksubset/cuda/random.hpp"

// The functions of <ksubset/codec/quantize.hpp>, which says what each computes, on device memory.
// Under the same parameters and random state they give the same bits as on the CPU. Fitted
// parameters are the same too, except that the sums behind clipping are added in another order.
//
// `status` is a word of device memory. A call sets it to -1, or to the index of the first item that
// is NaN or infinite, counting row after row; the other outputs then hold anything. Given
// parameters are not checked: bad ones give meaningless results, but no stray access. Bad options
// and sizes throw std::invalid_argument, and a failed launch throws std::runtime_error.

namespace ksubset::gpu {

/// The workspace of `quantize`, on any device. The other two functions need none.
std::size_t quantize_workspace_bytes(Index rows, Index cols, const QuantizeOptions& options);

void quantize(const InputRows& x, const QuantizeOptions& options, const AnyOutput& parameters,
              std::span<std::uint32_t> words, Index* status, const Random& random,
              const Execution& execution);

void quantize_with(const InputRows& x, const QuantizeOptions& options, const AnyInput& parameters,
                   std::span<std::uint32_t> words, Index* status, const Random& random,
                   const Execution& execution);

void dequantize(std::span<const std::uint32_t> words, const QuantizeOptions& options,
                const AnyInput& parameters, const OutputRows& out, const Execution& execution);

}  // namespace ksubset::gpu
