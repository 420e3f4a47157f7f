#include "io/dtype.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "ksubset/core/half.hpp"

namespace ksubset::io {
namespace {

/// Float16's own conversion branches. This one does not, so that a loop of it is vectorised.
struct Half {
  std::uint16_t bits;
  explicit operator float() const {
    const std::uint32_t code = bits & 0x7fffU;
    const std::uint32_t subnormal = -static_cast<std::uint32_t>(code < 0x400U);
    const std::uint32_t special = -static_cast<std::uint32_t>(code >= 0x7c00U);
    // A subnormal is read with a leading 1 at 2^-14, which is then taken off.
    const float size = std::bit_cast<float>((code << 13) + 0x38000000U + (special & 0x38000000U) +
                                            (subnormal & 0x800000U)) -
                       std::bit_cast<float>(subnormal & 0x38800000U);
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) | (bits & 0x8000U) << 16);
  }
};

/// The upper byte of a float16.
struct Float8E5M2 {
  std::uint8_t bits;
  explicit operator float() const {
    const Half half{static_cast<std::uint16_t>(bits << 8)};
    return static_cast<float>(half);
  }
};

/// Exponent bias 7, no infinities, and NaN only where all seven bits are set.
struct Float8E4M3 {
  std::uint8_t bits;
  explicit operator float() const {
    if ((bits & 0x7f) == 0x7f) return NAN;
    // At the top of a float16's fields, whose bias is 8 more, subnormals line up as well.
    const Half half{static_cast<std::uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7)};
    return static_cast<float>(half) * 256.0F;
  }
};

template <class From, class To>
void convert_all(const char* __restrict from, Index count, To* __restrict to) {
  for (Index i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * Index{sizeof(From)}, sizeof(From));
    if constexpr (std::is_arithmetic_v<From>) {
      to[i] = static_cast<To>(value);
    } else {
      to[i] = static_cast<float>(value);
    }
  }
}

template <class T>
constexpr DType describe(std::string_view npy, std::string_view safetensors) {
  const bool needs_double = sizeof(T) >= 4 && !std::is_same_v<T, float>;
  return {npy, safetensors, sizeof(T), needs_double, convert_all<T, float>, convert_all<T, double>};
}

constexpr std::array kDTypes = {
    describe<double>("f8", "F64"),        describe<float>("f4", "F32"),
    describe<Half>("f2", "F16"),          describe<BFloat16>("", "BF16"),
    describe<Float8E5M2>("", "F8_E5M2"),  describe<Float8E4M3>("", "F8_E4M3"),
    describe<std::int64_t>("i8", "I64"),  describe<std::uint64_t>("u8", "U64"),
    describe<std::int32_t>("i4", "I32"),  describe<std::uint32_t>("u4", "U32"),
    describe<std::int16_t>("i2", "I16"),  describe<std::uint16_t>("u2", "U16"),
    describe<std::int8_t>("i1", "I8"),    describe<std::uint8_t>("u1", "U8"),
    describe<std::uint8_t>("b1", "BOOL"),
};

const DType* find(std::string_view DType::* format, std::string_view code) {
  for (const DType& dtype : kDTypes) {
    if (!code.empty() && dtype.*format == code) return &dtype;
  }
  return nullptr;
}

template <class Word>
void reverse_each(char* elements, Index count) {
  for (char* at = elements; at != elements + count * Index{sizeof(Word)}; at += sizeof(Word)) {
    Word word;
    std::memcpy(&word, at, sizeof(Word));
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof(Word)));
    std::memcpy(at, &word, sizeof(Word));
  }
}

}  // namespace

const DType* npy_dtype(std::string_view code) { return find(&DType::npy, code); }
const DType* safetensors_dtype(std::string_view code) { return find(&DType::safetensors, code); }

void swap_bytes(char* elements, Index count, const DType& dtype) {
  if (dtype.bytes == 2) reverse_each<std::uint16_t>(elements, count);
  if (dtype.bytes == 4) reverse_each<std::uint32_t>(elements, count);
  if (dtype.bytes == 8) reverse_each<std::uint64_t>(elements, count);
}

}  // namespace ksubset::io
