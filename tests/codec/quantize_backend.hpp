#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ksubset/codec/quantize_options.hpp"
#include "ksubset/core/any_view.hpp"
#include "ksubset/core/path.hpp"
#include "ksubset/core/random.hpp"

// The quantisers behind one interface, wherever they run.

namespace ksubset::test {

using detail::ScalarType;

/// How a matrix lies in its memory.
enum class Arrangement : std::uint8_t { row_major, misaligned, padded_rows, column_major, stacked };

/// A matrix of any Scalar, in memory of exactly its size.
struct StoredItems {
  detail::Layout layout;
  ScalarType type;
  Index start = 0;
  std::vector<std::byte> bytes;

  /// `values` go row after row. With none, the items are 0.
  StoredItems(Index rows, Index cols, ScalarType scalar, const std::vector<double>& values = {},
              Arrangement arrangement = Arrangement::row_major);

  /// The matrix in `memory`, which is laid out as `bytes` is.
  [[nodiscard]] AnyOutput view(void* memory) const;
  [[nodiscard]] AnyInput view(const void* memory) const;
  [[nodiscard]] std::vector<double> values() const;
};

struct Encoded {
  StoredItems parameters;
  std::vector<std::uint32_t> words;
  /// The first item that is not finite, or -1.
  Index status = -1;
};

struct QuantizeBackend {
  enum class Kind : std::uint8_t { cpu, device_code, cuda };
  std::string name;
  Kind kind = Kind::cpu;
  Path path = Path::best;
  int threads = 1;

  [[nodiscard]] bool available() const;
  /// Fits the parameters unless some are given.
  [[nodiscard]] Encoded encode(const StoredItems& x, const QuantizeOptions& options,
                               RandomState random = {},
                               const std::vector<double>& given = {}) const;
  void decode(const Encoded& encoded, const QuantizeOptions& options, StoredItems& out) const;
};

/// Seeded normal numbers.
std::vector<double> normal_items(Index count, std::uint64_t seed, double scale = 1,
                                 double mean = 0);

/// The codes in `words`, by shifts that share nothing with the library. Throws unless every
/// other bit is 0.
std::vector<std::uint32_t> codes_in(const std::vector<std::uint32_t>& words, int bits, Index groups,
                                    Index items);

// The CPU functions, compiled once with optimisation.
void cpu_quantize(const AnyInput& x, const QuantizeOptions& options, const AnyOutput& parameters,
                  std::span<std::uint32_t> words);
void cpu_pack(std::span<const std::uint16_t> codes, int bits, std::span<std::uint32_t> words,
              Path path);
void cpu_unpack(std::span<const std::uint32_t> words, int bits, std::span<std::uint16_t> codes,
                Path path);

// In quantize_device_code.cpp and quantize_cuda_test.cpp.
void encode_by_device_code(const StoredItems& x, const QuantizeOptions& options, RandomState random,
                           bool fit, Path path, Encoded& out);
void decode_by_device_code(const Encoded& encoded, const QuantizeOptions& options, Path path,
                           StoredItems& out);
bool quantizers_have_gpu();
void encode_on_gpu(const StoredItems& x, const QuantizeOptions& options, RandomState random,
                   bool fit, Path path, Encoded& out);
void decode_on_gpu(const Encoded& encoded, const QuantizeOptions& options, Path path,
                   StoredItems& out);

}  // namespace ksubset::test
