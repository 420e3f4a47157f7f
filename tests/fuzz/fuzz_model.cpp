// Takes one input as a model, with its checksums mended, and as Huffman codes. Each reader must
// succeed or refuse it with a printable message. The files in tests/model/data serve as seeds.

#include <cinttypes>
#include <cmath>
#include <cstdio>

#include "io/checksum.hpp"
#include "ksubset/codec/huffman.hpp"
#include "model/container.hpp"
#include "model/encode.hpp"
#include "model/forgery.hpp"
#include "test_files.hpp"

namespace ksubset::test {
namespace {

void insist(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", rule);
  std::abort();
}

void put_checksum(std::string& file, std::size_t at, std::string_view bytes) {
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016" PRIx64, io::checksum(byte_span(bytes)));
  file.replace(at, 16, digits);
}

/// An ordinary model goes through the encoder, with options that its size picks.
void exercise_encoder(const io::Tensor& tensor, const model::Bytes& data, std::size_t pick) {
  model::CompressOptions options{static_cast<model::Quantizer>(1 + pick % 3),
                                 static_cast<int>(2 + pick % 7)};
  if (pick % 13 < 7) options = {};
  const double step = std::ldexp(1.0, 3 - static_cast<int>(pick % 23));
  options.prune_filters = pick % 5 == 0 ? 0.3 : 0;
  options.prune_channels = pick % 4 == 0 ? 0.5 : 0;
  options.blocks = 2;
  const model::Bytes smallest = model::encode_tensor(tensor, data, options, step).record;
  options.coding = static_cast<DeltaCoding>(pick % 11 % 6);
  const model::Bytes other = model::encode_tensor(tensor, data, options, step).record;
  insist(smallest.size() <= other.size(), "auto is the smallest");
  insist(model::Record(tensor, smallest).decode() == model::Record(tensor, other).decode(),
         "the coding changes no value");
}

void exercise_restoring(const model::ModelReader& reader, Index tensor, const model::Bytes& data) {
  static const io::Descriptor file = io::Descriptor::temporary();
  model::Bytes written(reader.restore(tensor, file).original_bytes);
  file.read(written.data(), std::ssize(written), reader.tensors()[tensor].array.start);
  insist(written == data, "a tensor is the same whole and in pieces");
}

void exercise_huffman(model::ByteSpan bytes) {
  try {
    std::vector<std::uint16_t> symbols(detail::ByteReader("", bytes).varint("", 0, 100000));
    std::vector<std::uint16_t> again(symbols.size());
    huffman_decode(bytes, symbols);
    huffman_decode(huffman_encode(symbols), again, Path::portable);
    insist(symbols == again, "symbols come back");
  } catch (const std::invalid_argument& error) {
    insist(io::printable(error.what()) == error.what(), "an error is printable");
  }
}

}  // namespace

std::string with_header(const std::string& header, const std::string& data) {
  return bytes_of(std::vector<std::uint64_t>{header.size()}) + header + data;
}

std::string resealed(std::string file) {
  constexpr std::size_t kHeaderSum = 8 + 59;
  constexpr std::size_t kRecordSums = kHeaderSum + 16 + 23;
  if (file.size() < kRecordSums || file.find("ksubset.checksums") == std::string::npos) return file;
  const auto end = 8 + static_cast<std::size_t>(io::little_endian(file.substr(0, 8)));
  if (end < kRecordSums || end > file.size()) return file;
  try {
    std::size_t at = kRecordSums;
    for (const io::Tensor& record :
         io::parse_safetensors_header("", file.substr(8, end - 8)).tensors) {
      if (at + 16 > end || record.array.start > std::ssize(file)) break;
      put_checksum(file, at, std::string_view(file).substr(record.array.start, record.bytes));
      at += 16;
    }
  } catch (const io::FileError&) {
    return file;
  }
  put_checksum(file, kHeaderSum,
               std::string_view(file).substr(kHeaderSum + 16, end - kHeaderSum - 16));
  return file;
}

bool exercise_model(std::string_view bytes) {
  static Scratch scratch;
  exercise_huffman(byte_span(bytes));
  try {
    const model::ModelReader reader(scratch.write("model", resealed(std::string(bytes))));
    model::ModelReport report = reader.summary();
    for (Index i = 0; i < std::ssize(reader.tensors()); ++i) {
      const io::Tensor& tensor = reader.tensors()[i];
      const model::Bytes data = reader.read(i, &report.tensors.emplace_back());
      insist(std::ssize(data) == tensor.bytes, "a tensor has its size");
      insist(data.size() <= model::kMostExpansion * bytes.size(), "a file claims little memory");
      if (reader.compressed()) exercise_restoring(reader, i, data);
      if (!reader.compressed())
        exercise_encoder(tensor, data, bytes.size() + i + bytes.back() % 64U);
    }
    insist(report.text().find('\x1b') == std::string::npos, "a report is printable");
    insist(report.json().find('\x1b') == std::string::npos, "JSON is escaped");
    return true;
  } catch (const io::FileError& error) {
    insist(io::printable(error.what()) == error.what(), "an error is printable");
    return false;
  }
}

}  // namespace ksubset::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ksubset::test::exercise_model({reinterpret_cast<const char*>(data), size});
  return 0;
}
