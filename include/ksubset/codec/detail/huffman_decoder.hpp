#pragma once

// One look in a table gives up to three short codes' symbols. Each look waits seven cycles for the
// one before, so several segments are decoded in step. Bounds are checked once for many rounds of
// looks, and a marker bit below the unread bits counts those used, which leaves no branch in a
// round.

#include <cstring>

#include "ksubset/codec/detail/huffman_code.hpp"
#include "ksubset/core/simd/simd.hpp"

namespace ksubset::detail {

class HuffmanDecoder {
 public:
  /// `lengths` make a complete code, and `data` holds all the segments.
  HuffmanDecoder(const char* function, std::span<const std::uint8_t> lengths,
                 std::span<const std::uint8_t> data, Index symbols)
      : function_(function), data_(data) {
    width_ = *std::max_element(lengths.begin(), lengths.end());
    const bool several = symbols >= kHuffmanSegment * 2 && pairs_fit(lengths);
    if (several) width_ = greater(width_, kHuffmanTableBits);
    first_.resize(std::size_t{1} << width_);
    first_bits_.resize(first_.size());
    const std::vector<std::uint32_t> codes = canonical_codes(lengths);
    for (std::size_t s = 0; s < codes.size(); ++s) {
      if (lengths[s] == 0) continue;
      const int spare = width_ - lengths[s];
      const std::size_t at = std::size_t{codes[s]} << spare;
      std::fill_n(&first_[at], Index{1} << spare, static_cast<std::uint16_t>(s));
      std::fill_n(&first_bits_[at], Index{1} << spare, lengths[s]);
    }
    if (several) tabulate_runs();
  }

  /// `ends` are the segments' ends in the data, in bytes.
  void decode(std::span<const Index> ends, std::span<std::uint16_t> out, Path path) const {
    const Kernels kernels = runs_.empty() ? kernels_for<false>(path) : kernels_for<true>(path);
    for (Index first = 0; first < std::ssize(ends); first += kStreams) {
      const Index count = lesser<Index>(kStreams, std::ssize(ends) - first);
      Stream streams[kStreams] = {};
      for (Index j = 0, segment = first; j < count; ++j, ++segment) {
        streams[j] = {segment == 0 ? 0 : 8 * ends[segment - 1],
                      out.data() + segment * kHuffmanSegment,
                      out.data() + lesser((segment + 1) * kHuffmanSegment, std::ssize(out))};
      }
      if (count == kStreams) (this->*kernels.all)(streams);
      for (Index j = 0; j + 2 <= count; j += 2) (this->*kernels.two)(streams + j);
      for (Index j = 0; j < count; ++j) {
        (this->*kernels.one)(streams + j);
        finish(streams[j], ends[first + j]);
      }
    }
  }

 private:
  static constexpr int kMostSymbolsALook = 3;
  static constexpr int kStreams = 5;
  /// What a 64-bit load surely holds, besides the marker and the used bits of its first byte.
  static constexpr int kBitsALoad = 56;

  /// Copied whole to the output, where what lies past `count` symbols is overwritten.
  struct alignas(8) Run {
    std::uint16_t symbols[kMostSymbolsALook];
    std::uint8_t bits;
    std::uint8_t count;
  };

  struct Stream {
    Index bit;
    std::uint16_t* out;
    std::uint16_t* end;
  };

  KSUBSET_INLINE static std::uint64_t load_bits(const std::uint8_t* from) {
    std::uint64_t word;
    std::memcpy(&word, from, sizeof word);
    return highest_byte_first(word);
  }

  /// Whether two codes fit in one look often enough to pay for the larger table.
  [[nodiscard]] bool pairs_fit(std::span<const std::uint8_t> lengths) const {
    const int width = greater(width_, kHuffmanTableBits);
    Index chance[kLongestCode + 1] = {};  // Of each length, in 2^-width.
    for (const std::uint8_t length : lengths) chance[length] += Index{1} << (width - length);
    Index fitting = 0;
    for (int a = 1; a < width; ++a) {
      for (int b = 1; a + b <= width; ++b) fitting += chance[a] * chance[b];
    }
    return 3 * fitting > Index{1} << (2 * width);
  }

  void tabulate_runs() {
    runs_.resize(first_.size());
    const std::size_t mask = first_.size() - 1;
    const int width = width_;
    const std::uint16_t* symbols = first_.data();
    const std::uint8_t* bits = first_bits_.data();
    Run* runs = runs_.data();
    for (std::size_t a = 0; a <= mask; ++a) {
      const int one = bits[a];
      const std::size_t b = (a << one) & mask;
      const int two = one + bits[b];
      const std::size_t c = (a << two) & mask;
      const int three = two + bits[c];
      runs[a] = {{symbols[a], symbols[b], symbols[c]},
                 static_cast<std::uint8_t>(three <= width ? three
                                           : two <= width ? two
                                                          : one),
                 static_cast<std::uint8_t>(1 + (two <= width ? 1 : 0) + (three <= width ? 1 : 0))};
    }
  }

  /// Goes on until some stream nears its last symbol or the end of the data. A damaged stream may
  /// run into the next one's bytes, which `finish` then notices. Without runs, the streams must be
  /// equally far along in neighbouring segments, so that one pointer serves them all.
  template <bool Runs, int N>
  KSUBSET_INLINE void advance(Stream* streams) const {
    const Run* const runs = runs_.data();
    const std::uint16_t* const first = first_.data();
    const std::uint8_t* const first_bits = first_bits_.data();
    const std::uint8_t* const data = data_.data();
    const int shift = 64 - width_;
    const Index looks = kBitsALoad / width_;
    while (true) {
      Index symbols_left = INT64_MAX;
      Index bytes_left = INT64_MAX;
      for (int j = 0; j < N; ++j) {
        symbols_left = lesser<Index>(symbols_left, streams[j].end - streams[j].out);
        bytes_left = lesser(bytes_left, std::ssize(data_) - streams[j].bit / 8);
      }
      Index rounds = lesser((symbols_left - 1) / ((Runs ? kMostSymbolsALook : 1) * looks),
                            (bytes_left - 8) / 7);
      if (rounds <= 0) return;

      // The places in the data stay in memory, to leave the registers to the inner loop.
      std::uint16_t* out[N];
      std::uint64_t bits[N];
      KSUBSET_UNROLL
      for (int j = 0; j < N; ++j) out[j] = streams[j].out;
      Index done = 0;
      for (; rounds > 0; --rounds) {
        KSUBSET_UNROLL
        for (int j = 0; j < N; ++j) {
          const auto bit = static_cast<std::uint64_t>(streams[j].bit);
          bits[j] = (load_bits(data + bit / 8) | 1U) << (bit % 8);
        }
        for (const Index stop = done + looks; done != stop; ++done) {
          KSUBSET_UNROLL
          for (int j = 0; j < N; ++j) {
            const std::uint64_t next = bits[j] >> shift;
            if constexpr (Runs) {
              bits[j] <<= runs[next].bits;
              std::memcpy(out[j], runs + next, sizeof(Run));
              out[j] += runs[next].count;
            } else {
              bits[j] <<= first_bits[next];
              out[0][j * kHuffmanSegment + done] = first[next];
            }
          }
        }
        KSUBSET_UNROLL
        for (int j = 0; j < N; ++j) {
          streams[j].bit = (streams[j].bit & ~Index{7}) + __builtin_ctzll(bits[j]);
        }
      }
      KSUBSET_UNROLL
      for (int j = 0; j < N; ++j) streams[j].out = Runs ? out[j] : out[j] + done;
    }
  }

  /// The plain decoder: a symbol at a time, with every read checked.
  void finish(Stream stream, Index end) const {
    for (; stream.out < stream.end && stream.bit < 8 * end; ++stream.out) {
      const std::uint8_t* from = data_.data() + stream.bit / 8;
      std::uint8_t last[8] = {};
      if (const Index left = std::ssize(data_) - stream.bit / 8; left < 8) {
        std::copy_n(from, left, last);
        from = last;
      }
      const std::uint64_t next = load_bits(from) << (stream.bit % 8) >> (64 - width_);
      *stream.out = first_[next];
      stream.bit += first_bits_[next];
    }
    if (stream.out != stream.end || ceil_div(stream.bit, 8) != end) {
      fail(function_, "the data is damaged: a segment's codes do not end with its bytes");
    }
  }

  template <bool Runs, int N>
  void advance_anywhere(Stream* streams) const {
    advance<Runs, N>(streams);
  }

#if KSUBSET_X86
  /// BMI2 shifts by any register, in one step.
  template <bool Runs, int N>
  [[gnu::target("bmi,bmi2")]] void advance_with_bmi2(Stream* streams) const {
    advance<Runs, N>(streams);
  }
#endif

  struct Kernels {
    using Kernel = void (HuffmanDecoder::*)(Stream*) const;
    Kernel all;
    Kernel two;
    Kernel one;
  };

  template <bool Runs>
  static Kernels kernels_for([[maybe_unused]] Path path) {
    using Self = HuffmanDecoder;
#if KSUBSET_X86
    if (path != Path::portable && path != Path::general && __builtin_cpu_supports("bmi2")) {
      return {&Self::advance_with_bmi2<Runs, kStreams>, &Self::advance_with_bmi2<Runs, 2>,
              &Self::advance_with_bmi2<Runs, 1>};
    }
#endif
    return {&Self::advance_anywhere<Runs, kStreams>, &Self::advance_anywhere<Runs, 2>,
            &Self::advance_anywhere<Runs, 1>};
  }

  const char* function_;
  std::span<const std::uint8_t> data_;
  int width_ = 0;
  // By the next `width_` bits: the first symbol, its length, and (if worth it) all that fit.
  std::vector<std::uint16_t> first_;
  std::vector<std::uint8_t> first_bits_;
  std::vector<Run> runs_;
};

}  // namespace ksubset::detail
