#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ksubset/core/config.hpp"

namespace ksubset {
namespace detail {

template <class To, class From>
KSUBSET_HD To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace detail

/// IEEE binary16, for storage only. Conversion from float rounds to nearest, ties to even.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  KSUBSET_HD explicit Float16(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto word = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = word & 0x7fffffffU;
    std::uint32_t code = 0;
    if (size >= 0x47800000U) {  // 2^16 and above
      code = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (size < 0x38800000U) {  // Below 2^-14. The floats next to 0.5 are 2^-24 apart.
      code = detail::bit_cast<std::uint32_t>(detail::bit_cast<float>(size) + 0.5F) - 0x3f000000U;
    } else {
      code = (size - 0x38000000U + 0xfffU + ((size >> 13) & 1U)) >> 13;
    }
    bits = static_cast<std::uint16_t>(((word >> 16) & 0x8000U) | code);
#endif
  }

  KSUBSET_HD explicit operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t code = bits & 0x7fffU;
    const std::uint32_t size =
        code < 0x400U ? detail::bit_cast<std::uint32_t>(static_cast<float>(code) * 0x1p-24F)
                      : (code << 13) + (code >= 0x7c00U ? 0x70000000U : 0x38000000U);
    return detail::bit_cast<float>(size | ((bits & 0x8000U) << 16));
#endif
  }
};

/// The upper half of a float, for storage only. Conversion rounds to nearest, ties to even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  KSUBSET_HD explicit BFloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto word = detail::bit_cast<std::uint32_t>(value);
    const bool nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(nan ? 0x7fc0U : (word + 0x7fffU + ((word >> 16) & 1U)) >> 16);
#endif
  }

  KSUBSET_HD explicit operator float() const {
    return detail::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
  }
};

/// The types in which scores may be stored, const or not.
template <class T>
concept Scalar =
    std::same_as<std::remove_const_t<T>, float> || std::same_as<std::remove_const_t<T>, double> ||
    std::same_as<std::remove_const_t<T>, Float16> || std::same_as<std::remove_const_t<T>, BFloat16>;

namespace detail {

/// The type in which the bulk of a row of `T` is worked on.
template <Scalar T>
using RealOf = std::conditional_t<sizeof(T) == sizeof(double), double, float>;

template <class To, class From>
KSUBSET_HD To convert(From value) {
  if constexpr (std::is_floating_point_v<To> && std::is_floating_point_v<From>) {
    return static_cast<To>(value);
  } else {
    return static_cast<To>(static_cast<float>(value));
  }
}

}  // namespace detail
}  // namespace ksubset
