#include "codec/quantize_backend.hpp"

#include <random>
#include <stdexcept>

#include "ksubset/codec/quantize.hpp"

namespace ksubset::test {
namespace {

template <class Void>
detail::AnyView<Void> view_in(const StoredItems& items, Void* memory) {
  detail::AnyView<Void> view;
  static_cast<detail::Layout&>(view) = items.layout;
  view.type = items.type;
  view.data = memory;
  if (memory != nullptr) view.data = view.address(items.start);
  return view;
}

/// The index that an error names, counting row after row.
Index named_index(const std::string& message, Index cols) {
  const std::size_t open = message.find(": x[");
  if (open == std::string::npos) throw std::invalid_argument(message);
  std::size_t length = 0;
  const Index first = std::stoll(message.substr(open + 4), &length);
  const std::string rest = message.substr(open + 4 + length);
  return rest[0] == ']' ? first : first * cols + std::stoll(rest.substr(1));
}

Executor* pool_of(int threads) {
  static ThreadPool pool(3);
  return threads > 1 ? &pool : nullptr;
}

}  // namespace

StoredItems::StoredItems(Index rows, Index cols, ScalarType scalar,
                         const std::vector<double>& values, Arrangement arrangement)
    : layout{rows, cols, cols},
      type(scalar),
      start(arrangement == Arrangement::misaligned ? 1 : 0) {
  if (arrangement == Arrangement::padded_rows) layout.row_stride = cols + 3;
  if (arrangement == Arrangement::column_major) layout = {rows, cols, 1, rows};
  if (arrangement == Arrangement::stacked) layout = {rows, cols, cols, 1, 2, 2 * cols + 8};
  if (rows * cols == 0) return;
  const Index size = start + layout.row_offset(rows - 1) + (cols - 1) * layout.col_stride + 1;
  bytes.resize(size * view(static_cast<void*>(nullptr)).element_bytes());
  const AnyOutput matrix = view(static_cast<void*>(bytes.data()));
  for (Index i = 0; i < std::ssize(values); ++i) matrix.set(i / cols, i % cols, values[i]);
}

AnyOutput StoredItems::view(void* memory) const { return view_in(*this, memory); }
AnyInput StoredItems::view(const void* memory) const { return view_in(*this, memory); }

std::vector<double> StoredItems::values() const {
  const AnyInput matrix = view(bytes.data());
  std::vector<double> all;
  for (Index row = 0; row < layout.rows; ++row) {
    for (Index col = 0; col < layout.cols; ++col) all.push_back(matrix.get(row, col));
  }
  return all;
}

bool QuantizeBackend::available() const {
#ifdef KSUBSET_TEST_CUDA
  if (kind == Kind::cuda) return quantizers_have_gpu();
#else
  if (kind == Kind::cuda) return false;
#endif
  return supported(path);
}

Encoded QuantizeBackend::encode(const StoredItems& x, const QuantizeOptions& options,
                                RandomState random, const std::vector<double>& given) const {
  const QuantizedSize size = quantized_size(x.layout.rows, x.layout.cols, options);
  const ScalarType real = x.type == ScalarType::float64 ? x.type : ScalarType::float32;
  Encoded out{{size.parameters, 1, real, given},
              std::vector<std::uint32_t>(size.words, 0xdeadbeef)};
  if (kind == Kind::device_code)
    encode_by_device_code(x, options, random, given.empty(), path, out);
#ifdef KSUBSET_TEST_CUDA
  if (kind == Kind::cuda) encode_on_gpu(x, options, random, given.empty(), path, out);
#endif
  if (kind != Kind::cpu) return out;
  const Execution execution{.executor = pool_of(threads), .path = path};
  const AnyInput items = x.view(x.bytes.data());
  try {
    if (given.empty()) {
      quantize(items, options, out.parameters.view(out.parameters.bytes.data()), out.words, random,
               execution);
    } else {
      quantize_with(items, options, out.parameters.view(std::as_const(out.parameters.bytes).data()),
                    out.words, random, execution);
    }
  } catch (const std::invalid_argument& error) {
    out.status = named_index(error.what(), x.layout.cols);
  }
  return out;
}

void QuantizeBackend::decode(const Encoded& encoded, const QuantizeOptions& options,
                             StoredItems& out) const {
  if (kind == Kind::device_code) return decode_by_device_code(encoded, options, path, out);
#ifdef KSUBSET_TEST_CUDA
  if (kind == Kind::cuda) return decode_on_gpu(encoded, options, path, out);
#endif
  dequantize(encoded.words, options, encoded.parameters.view(encoded.parameters.bytes.data()),
             out.view(out.bytes.data()), {.executor = pool_of(threads), .path = path});
}

std::vector<double> normal_items(Index count, std::uint64_t seed, double scale, double mean) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  std::vector<double> items(count);
  for (double& item : items) item = mean + scale * normal(random);
  return items;
}

std::vector<std::uint32_t> codes_in(const std::vector<std::uint32_t>& words, int bits, Index groups,
                                    Index items) {
  std::vector<std::uint32_t> codes;
  auto word = words.begin();
  for (Index group = 0; group < groups; ++group) {
    for (Index left = items; left > 0;) {
      std::uint32_t rest = *word++;
      for (int i = 0; i < 32 / bits && left > 0; ++i, --left, rest >>= bits) {
        codes.push_back(rest % (1U << bits));
      }
      if (rest != 0) throw std::logic_error("a word has bits set outside its codes");
    }
  }
  if (word != words.end()) throw std::logic_error("there are words left over");
  return codes;
}

void cpu_quantize(const AnyInput& x, const QuantizeOptions& options, const AnyOutput& parameters,
                  std::span<std::uint32_t> words) {
  quantize(x, options, parameters, words);
}

void cpu_pack(std::span<const std::uint16_t> codes, int bits, std::span<std::uint32_t> words,
              Path path) {
  pack_codes(codes, bits, words, path);
}

void cpu_unpack(std::span<const std::uint32_t> words, int bits, std::span<std::uint16_t> codes,
                Path path) {
  unpack_codes(words, bits, codes, path);
}

}  // namespace ksubset::test
