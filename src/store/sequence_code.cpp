#include "store/sequence_code.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "io/checksum.hpp"
#include "io/error.hpp"
#include "io/text.hpp"
#include "ksubset/core/interrupt.hpp"

namespace ksubset::store {
namespace {

/// A weight is a float with 11 bits of mantissa, counted down from 1.
constexpr int kDroppedBits = 12;
constexpr Index kCodeOfZero = 0x3f800000 >> kDroppedBits;
constexpr int kWeightOrder = 13;

Index code_of(float weight) {
  return kCodeOfZero - ((std::bit_cast<std::int32_t>(weight) + 0x800) >> kDroppedBits);
}
float weight_of(Index code) {
  return std::bit_cast<float>(static_cast<std::int32_t>((kCodeOfZero - code) << kDroppedBits));
}

int width_of(Index most) { return 64 - std::countl_zero(static_cast<std::uint64_t>(most)); }

[[noreturn]] void refuse(const std::string& cause) { throw std::invalid_argument(cause); }

class BitWriter {
 public:
  /// At most 32 bits.
  void put(Index value, int bits) {
    held_ |= static_cast<std::uint64_t>(value) << count_;
    for (count_ += bits; count_ >= 8; count_ -= 8, held_ >>= 8) {
      bytes_.push_back(static_cast<std::uint8_t>(held_));
    }
  }

  void put_golomb(Index value, int order) {
    const Index shifted = value + (Index{1} << order);
    const int bits = width_of(shifted) - 1;
    put(Index{1} << (bits - order), bits - order + 1);
    put(shifted - (Index{1} << bits), bits);
  }

  std::vector<std::uint8_t> finish() {
    put(0, 7);
    return std::move(bytes_);
  }

 private:
  std::vector<std::uint8_t> bytes_;
  std::uint64_t held_ = 0;
  int count_ = 0;
};

class BitReader {
 public:
  explicit BitReader(std::span<const std::uint8_t> bytes) : rest_(bytes) {}

  Index get(int bits) {
    for (; count_ < bits; count_ += 8, rest_ = rest_.subspan(1)) {
      if (rest_.empty()) refuse("its record ends too soon");
      held_ |= std::uint64_t{rest_[0]} << count_;
    }
    const auto value = static_cast<Index>(held_ & ((std::uint64_t{1} << bits) - 1));
    held_ >>= bits;
    count_ -= bits;
    return value;
  }

  Index get_golomb(int order) {
    int bits = order;
    while (bits < 32 && get(1) == 0) ++bits;
    return get(bits) + (Index{1} << bits) - (Index{1} << order);
  }

 private:
  std::span<const std::uint8_t> rest_;
  std::uint64_t held_ = 0;
  int count_ = 0;
};

Index below(Index value, Index end) {
  if (value >= end) refuse("its record holds a number out of range");
  return value;
}

struct Entry {
  Index token;
  float weight;
};

/// A position's entries, ascending, with repeats added up and without padding.
void gather_row(const Sequence& sequence, Index position, const Settings& settings,
                std::vector<Entry>& row) {
  const auto check_token = [&](const char* name, Index token) {
    if (token >= 0 && token < settings.vocab_size) return;
    refuse(io::concat(name, " at position ", position, " is ", token,
                      ", but must be from 0 to vocab_size - 1, ", settings.vocab_size - 1));
  };
  check_token("the token", sequence.tokens[position]);
  row.clear();
  for (Index i = position * settings.k; i < (position + 1) * settings.k; ++i) {
    const Entry entry{sequence.index[i], sequence.weight[i]};
    if (entry.token == -1) continue;
    check_token("an index", entry.token);
    if (!(entry.weight >= 0 && entry.weight <= 1)) {
      refuse(io::concat("a weight at position ", position, " is ", io::shortest(entry.weight),
                        ", but weights must be probabilities, from 0 to 1"));
    }
    if (std::isnormal(entry.weight)) row.push_back(entry);
  }
  std::ranges::sort(row, {}, &Entry::token);
  std::size_t kept = 0;
  for (const Entry& entry : row) {
    if (kept > 0 && row[kept - 1].token == entry.token) {
      row[kept - 1].weight = std::min(row[kept - 1].weight + entry.weight, 1.0F);
    } else {
      row[kept++] = entry;
    }
  }
  row.resize(kept);
}

/// What a sequence's rows share.
struct Coding {
  int gap_order = 0;
  bool normalised = true;
};

Coding choose_coding(const Sequence& sequence, const Settings& settings) {
  Coding coding;
  std::array<Index, 32> widths{};
  std::vector<Entry> row;
  for (Index position = 0; position < std::ssize(sequence.tokens); ++position) {
    detail::check_interrupt_every<256>(position);
    gather_row(sequence, position, settings, row);
    double sum = 0;
    for (Index next = 0; const Entry& entry : row) {
      ++widths[width_of(entry.token - std::exchange(next, entry.token + 1))];
      sum += entry.weight;
    }
    coding.normalised = coding.normalised && (row.empty() || std::abs(sum - 1) < 1e-5);
  }
  const auto bits_at = [&](int order) {
    Index bits = 0;
    for (int width = 0; width < std::ssize(widths); ++width) {
      bits += widths[width] * (order + std::max(2 * (width - order) - 1, 0));
    }
    return bits;
  };
  for (int order = 1; order < 31; ++order) {
    if (bits_at(order) < bits_at(coding.gap_order)) coding.gap_order = order;
  }
  return coding;
}

}  // namespace

std::vector<std::uint8_t> encode(const Sequence& sequence, const Settings& settings) {
  const Coding coding = choose_coding(sequence, settings);
  BitWriter bits;
  bits.put(coding.gap_order, 5);
  bits.put(coding.normalised ? 1 : 0, 1);
  std::vector<Entry> row;
  for (Index position = 0; position < std::ssize(sequence.tokens); ++position) {
    detail::check_interrupt_every<256>(position);
    gather_row(sequence, position, settings, row);
    bits.put(sequence.tokens[position], width_of(settings.vocab_size - 1));
    bits.put_golomb(settings.k - std::ssize(row), 0);
    if (row.empty()) continue;
    const Index least = code_of(std::ranges::min(row, {}, &Entry::weight).weight);
    bits.put_golomb(least, kWeightOrder);
    for (Index next = 0; const auto& [token, weight] : row) {
      bits.put_golomb(token - std::exchange(next, token + 1), coding.gap_order);
      bits.put(code_of(weight) != least ? 1 : 0, 1);
      if (code_of(weight) != least) bits.put_golomb(code_of(weight), kWeightOrder);
    }
  }
  return bits.finish();
}

Sequence decode(std::span<const std::uint8_t> record, Index positions, const Settings& settings) {
  const Index k = settings.k;
  below(positions, std::min(8 * std::ssize(record), kMostPositions + 1));
  Sequence out{std::vector<Index>(positions), std::vector<Index>(positions * k, -1),
               std::vector<float>(positions * k)};
  BitReader bits(record);
  const auto gap_order = static_cast<int>(bits.get(5));
  const bool normalised = bits.get(1) != 0;
  const auto get_weight = [&] {
    return weight_of(below(bits.get_golomb(kWeightOrder), kCodeOfZero));
  };
  for (Index position = 0; position < positions; ++position) {
    detail::check_interrupt_every<256>(position);
    out.tokens[position] = below(bits.get(width_of(settings.vocab_size - 1)), settings.vocab_size);
    const Index first = position * k;
    const Index end = first + k - below(bits.get_golomb(0), k + 1);
    if (first == end) continue;
    const float least = get_weight();
    double sum = 0;
    for (Index i = first, next = 0; i < end; next = out.index[i++] + 1) {
      out.index[i] = below(next + bits.get_golomb(gap_order), settings.vocab_size);
      sum += out.weight[i] = bits.get(1) != 0 ? get_weight() : least;
    }
    for (Index i = first; i < end && normalised; ++i) {
      out.weight[i] = static_cast<float>(out.weight[i] / sum);
    }
  }
  return out;
}

std::uint64_t digest(std::span<const Index> tokens) {
  return io::checksum({reinterpret_cast<const std::uint8_t*>(tokens.data()), tokens.size_bytes()});
}

}  // namespace ksubset::store
