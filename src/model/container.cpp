#include "model/container.hpp"

#include <numeric>

#include "io/checksum.hpp"
#include "io/json.hpp"
#include "io/text.hpp"

namespace ksubset::model {
namespace {

using io::checksum;
using io::checksum_text;
using io::concat;
using io::fail;
using io::quote;

constexpr const char* kVersionKey = "ksubset.version";
constexpr const char* kHeaderChecksumKey = "ksubset.checksum";
constexpr const char* kRecordChecksumsKey = "ksubset.checksums";
constexpr const char* kOriginalHeaderKey = "ksubset.header";
constexpr std::size_t kChecksumDigits = 16;
/// It holds the original header, escaped, and an entry for each tensor.
constexpr Index kMostHeaderBytes = 5 * io::kMaxSafetensorsHeaderBytes;

/// The header starts so. Then come the digits of the checksum of all that follows them.
std::string header_start(int version) {
  return concat(R"({"__metadata__":{"ksubset.version":")", version, R"(","ksubset.checksum":")");
}

/// The digits that belong at `start`.
std::string header_checksum(std::string_view text, std::size_t start) {
  return checksum_text(checksum(text.substr(start + kChecksumDigits)));
}

void refuse_other_files(const std::string& file, std::string_view start) {
  if (start.empty()) fail(file, "is empty");
  if (start.size() <= io::kSafetensorsLengthBytes || start[io::kSafetensorsLengthBytes] == '{' ||
      io::little_endian(start.substr(0, io::kSafetensorsLengthBytes)) <= kMostHeaderBytes) {
    return;
  }
  const char* hint = "";
  if (start.starts_with("PK\3\4") || start.starts_with('\x80')) {
    hint = "; if it is a PyTorch checkpoint, save its state_dict with safetensors.torch.save_file";
  } else if (start.starts_with("version https://git-lfs")) {
    hint = ", but a Git LFS pointer; run git lfs pull";
  } else if (start.starts_with('{')) {
    hint = "; if it is the index of a sharded model, give its folder";
  }
  fail(file, "is not a safetensors file", hint);
}

/// JSON parsers differ over a NUL or a byte order mark, and safetensors' own takes neither.
io::SafetensorsHeader parse_strictly(const std::string& file, std::string_view text) {
  const std::size_t odd = text.starts_with('\xef') ? 0 : text.find('\0');
  if (odd != std::string_view::npos) {
    fail(file, "has a damaged safetensors header, which stops being JSON at byte ", odd + 1);
  }
  io::SafetensorsHeader header = io::parse_safetensors_header(file, text);
  // The shapes of unknown types have not been checked.
  for (const io::Tensor& tensor : header.tensors) {
    if (tensor.array.dtype != nullptr) continue;
    io::array_bytes(concat(file, ": tensor ", quote(tensor.name)), tensor.array.shape,
                    *io::safetensors_dtype("U8"));
  }
  return header;
}

/// Any two will do, as every version has two. One alone is most likely a model's own, but is
/// refused all the same, so that damage to the others cannot pass records off as tensors.
bool has_format_keys(const std::string& file, const io::SafetensorsHeader& header) {
  std::vector<const char*> found;
  for (const char* key :
       {kVersionKey, kHeaderChecksumKey, kRecordChecksumsKey, kOriginalHeaderKey}) {
    if (header.metadata.contains(key)) found.push_back(key);
  }
  if (found.size() == 1) {
    fail(file, "is not a compressed model, but its metadata has the key ", quote(found.front()),
         ", which is reserved for those; rename that key");
  }
  return !found.empty();
}

}  // namespace

ModelReader::ModelReader(const std::string& path) : input_(path) {
  refuse_other_files(name(), input_.peek(32));
  text_ = io::read_safetensors_text(input_, kMostHeaderBytes);
  header_ = parse_strictly(name(), text_);
  const bool has_keys = has_format_keys(name(), header_);
  input_.make_seekable();
  has_keys ? open_compressed() : check_size();
}

void ModelReader::check_size() const {
  if (input_.size() < header_.file_size) {
    fail(name(), "is truncated: it has ", input_.size(), " of the ", header_.file_size,
         " bytes that its header promises");
  }
  if (input_.size() > header_.file_size) {
    fail(name(), "has ", io::counted(input_.size() - header_.file_size, "byte"),
         " after its last tensor");
  }
}

void ModelReader::open_compressed() {
  const auto version = header_.metadata.find(kVersionKey);
  version_ = version != header_.metadata.end() && version->second == "1" ? 1 : kFormatVersion;
  if (version != header_.metadata.end() && version->second != concat(version_)) {
    fail(name(), "has format version ", quote(version->second),
         ", but this ksubset reads only up to version ", kFormatVersion, "; try a newer one");
  }
  check_size();
  const std::string start = header_start(version_);
  if (!text_.starts_with(start) || text_.size() < start.size() + kChecksumDigits ||
      text_.compare(start.size(), kChecksumDigits, header_checksum(text_, start.size())) != 0) {
    fail(name(), "is damaged or altered: its header does not match its checksum");
  }
  records_ = std::move(header_.tensors);
  checksums_ = std::move(header_.metadata[kRecordChecksumsKey]);
  text_ = std::move(header_.metadata[kOriginalHeaderKey]);
  header_ = parse_strictly(name() + ": the original model", text_);

  if (records_.size() != tensors().size() ||
      checksums_.size() != kChecksumDigits * records_.size()) {
    fail(name(), "is damaged: it needs one record and one checksum for each tensor");
  }
  for (std::size_t i = 0; i < records_.size(); ++i) {
    const io::Tensor& tensor = tensors()[i];
    if (records_[i].name != tensor.name) {
      fail(name(), "is damaged: tensor ", quote(tensor.name), " has no record in its place");
    }
    if (detail::ceil_div(tensor.bytes, kMostExpansion) > records_[i].bytes) {
      fail(name(), "is damaged: tensor ", quote(tensor.name), " claims ", tensor.bytes,
           " bytes, which is over ", kMostExpansion, " times the ", records_[i].bytes, " stored");
    }
  }
}

ModelReport ModelReader::summary() const {
  return {version_, header_.file_size, input_.size(), header_.metadata, {}};
}

std::string ModelReader::purpose(Index tensor) const {
  const io::Tensor& named = tensors()[tensor];
  return concat("tensor ", quote(named.name), " of ", name(), ", which has ", named.bytes,
                " bytes");
}

Bytes ModelReader::read_stored(const io::Tensor& tensor) const {
  Bytes bytes = detail::checked_zeros<std::uint8_t>(tensor.bytes);
  if (input_.read_at(tensor.array.start, bytes.data(), tensor.bytes) < tensor.bytes) {
    fail(name(), "was truncated while it was being read");
  }
  return bytes;
}

TensorReport ModelReader::with_record(Index tensor,
                                      const std::function<void(const Record&)>& use) const {
  const io::Tensor& original = tensors()[tensor];
  const Bytes bytes = read_stored(records_[tensor]);
  if (checksums_.compare(kChecksumDigits * tensor, kChecksumDigits,
                         checksum_text(checksum(bytes))) != 0) {
    fail(name(), "is damaged or altered: tensor ", quote(original.name),
         " does not match its checksum");
  }
  try {
    const Record record(original, bytes);
    if (version_ == 1 && record.head().quantizer == Quantizer::scaled) {
      throw std::invalid_argument("version 1 has no quantiser 4");
    }
    use(record);
    return {original, record, std::ssize(bytes)};
  } catch (const std::invalid_argument& error) {
    fail(name(), "is damaged in tensor ", quote(original.name), ": ", error.what());
  }
}

Bytes ModelReader::read(Index tensor, TensorReport* report) const {
  if (!compressed()) {
    if (report != nullptr) *report = describe(tensor);
    return read_stored(tensors()[tensor]);
  }
  Bytes data;
  TensorReport found = with_record(tensor, [&](const Record& record) { data = record.decode(); });
  if (report != nullptr) *report = std::move(found);
  return data;
}

TensorReport ModelReader::restore(Index tensor, const io::Descriptor& file) const {
  Index at = tensors()[tensor].array.start;
  return with_record(tensor, [&](const Record& record) {
    record.decode([&](ByteSpan piece) {
      file.write(piece.data(), std::ssize(piece), at);
      at += std::ssize(piece);
    });
  });
}

TensorReport ModelReader::describe(Index tensor) const {
  return compressed() ? with_record(tensor, [](const Record& /*record*/) {})
                      : TensorReport(tensors()[tensor]);
}

void append_header(const io::Descriptor& file, std::string_view text) {
  const auto length = std::bit_cast<std::array<char, io::kSafetensorsLengthBytes>>(
      static_cast<std::uint64_t>(text.size()));
  file.write(length.data(), std::ssize(length));
  file.write(text.data(), std::ssize(text));
}

ModelWriter::ModelWriter(const io::Descriptor& file, const ModelReader& source)
    : file_(file), source_(source) {
  if (std::ssize(source.header_text()) > io::kMaxSafetensorsHeaderBytes) {
    fail(source.name(), "has a header of ", source.header_text().size(),
         " bytes, past the limit of ", io::kMaxSafetensorsHeaderBytes / io::kMiB, " MiB");
  }
  // The header comes first, but needs the records' sizes. So room is kept for the digits of sizes
  // that no coding reaches, and what is left over becomes the spaces that the format allows.
  std::vector<Index> bounds;
  for (const io::Tensor& tensor : source.tensors()) bounds.push_back(16 * tensor.bytes + 99);
  const std::string sums(kChecksumDigits * bounds.size(), '0');
  header_bytes_ = detail::round_up(std::ssize(header(bounds, sums)), 8);
  file.clear();
  append_header(file, std::string(header_bytes_, ' '));
}

std::string ModelWriter::header(const std::vector<Index>& sizes, std::string_view sums) const {
  std::string text = concat(header_start(kFormatVersion), std::string(kChecksumDigits, '0'),
                            "\",\"", kRecordChecksumsKey, "\":\"", sums, "\",\"",
                            kOriginalHeaderKey, "\":", io::write_json(source_.header_text()), '}');
  Index start = 0;
  for (std::size_t i = 0; i < sizes.size(); start += sizes[i++]) {
    text += concat(',', io::write_json(source_.tensors()[i].name), R"(:{"dtype":"U8","shape":[)",
                   sizes[i], R"(],"data_offsets":[)", start, ',', start + sizes[i], "]}");
  }
  if (std::ssize(text) >= kMostHeaderBytes) {
    fail(source_.name(), "has a header that would pass ", kMostHeaderBytes / io::kMiB,
         " MiB in the compressed file");
  }
  return text + '}';
}

void ModelWriter::append(ByteSpan record) {
  file_.write(record.data(), std::ssize(record));
  sizes_.push_back(std::ssize(record));
  checksums_ += checksum_text(checksum(record));
}

Index ModelWriter::finish() {
  std::string text = header(sizes_, checksums_);
  if (std::ssize(text) > header_bytes_) throw std::logic_error("the header has outgrown its room");
  text.resize(header_bytes_, ' ');
  const std::size_t start = header_start(kFormatVersion).size();
  text.replace(start, kChecksumDigits, header_checksum(text, start));
  file_.write(text.data(), header_bytes_, io::kSafetensorsLengthBytes);
  return std::accumulate(sizes_.begin(), sizes_.end(), io::kSafetensorsLengthBytes + header_bytes_);
}

}  // namespace ksubset::model
