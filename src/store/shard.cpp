#include "store/shard.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "io/checksum.hpp"
#include "io/fields.hpp"
#include "io/safetensors.hpp"

namespace ksubset::store {
namespace {

using io::concat;
using io::fail;

static_assert(std::endian::native == std::endian::little);

/// With its length. The records follow, and then the table.
constexpr Index kHeaderBytes = 640;
constexpr const char* kVersionKey = "ksubset.targets.version";

/// A sequence's row of the table.
enum Column : std::uint8_t { kEnd, kPositions, kDigest, kChecksum, kColumns };
using Row = std::array<std::uint64_t, kColumns>;
constexpr Index kRowBytes = sizeof(Row);

std::string padded(Index number, std::size_t digits) {
  const std::string text = concat(number);
  return std::string(digits - std::min(digits, text.size()), '0') + text;
}

std::string settings_text(const Shard& shard) {
  const Settings& own = shard.settings;
  return concat(R"("k":")", own.k, R"(","temperature":")", io::shortest(own.temperature),
                R"(","vocab_size":")", own.vocab_size, R"(","world_size":")", own.world_size,
                R"(","seed":")", own.seed, R"(","teacher":")", own.teacher, R"(","rank":")",
                shard.rank, '"');
}

std::string header_text(const Shard& shard) {
  const Index end = shard.file_size() - kHeaderBytes;
  std::string rest = concat(
      "\",", settings_text(shard), R"(,"shard":")", shard.number, R"(","first":")", shard.first,
      R"(","positions":")", shard.positions, R"(","last":")", shard.last ? 1 : 0,
      R"("},"records":{"dtype":"U8","shape":[)", shard.record_bytes, R"(],"data_offsets":[0,)",
      shard.record_bytes, R"(]},"table":{"dtype":"U8","shape":[)", shard.sequences, ',', kRowBytes,
      R"(],"data_offsets":[)", shard.record_bytes, ',', end, "]}}");
  std::string text = concat(R"({"__metadata__":{")", kVersionKey, "\":\"", kStoreVersion,
                            R"(","checksum":")", io::checksum_text(io::checksum(rest)), rest);
  text.resize(kHeaderBytes - io::kSafetensorsLengthBytes, ' ');
  return text;
}

/// It covers the record's place too, so that one from elsewhere fails.
std::uint64_t record_checksum(const Shard& shard, Index sequence, const Row& row,
                              std::span<const std::uint8_t> record) {
  return io::checksum(record, io::checksum(concat(settings_text(shard), ' ', sequence, ' ',
                                                  row[kPositions], ' ', row[kDigest])));
}

}  // namespace

std::string Shard::file_name() const {
  return concat("targets-", padded(rank, 6), '-', padded(number, 9), ".safetensors");
}

Index Shard::file_size() const { return kHeaderBytes + record_bytes + kRowBytes * sequences; }

bool is_shard_name(const std::string& name) {
  const std::string pattern = Shard().file_name();
  const auto alike = [](char c, char wanted) {
    return wanted == '0' ? c >= '0' && c <= '9' : c == wanted;
  };
  return std::ranges::equal(name, pattern, alike);
}

std::vector<std::string> shard_names(const std::string& folder) {
  std::vector<std::string> names;
  if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) return names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (is_shard_name(name)) names.push_back(name);
  }
  errno = error.value();
  if (error) io::fail_system(io::printable(folder), "open");
  std::ranges::sort(names);
  return names;
}

Shard read_shard_header(const std::string& folder, const std::string& name) {
  io::Input input(concat(folder, '/', name));
  const std::string text = io::read_safetensors_text(input);
  io::SafetensorsHeader header = io::parse_safetensors_header(input.name(), text);
  if (const std::string& version = header.metadata[kVersionKey];
      !version.empty() && version != concat(kStoreVersion)) {
    fail(input.name(), "has format version ", io::quote(version),
         ", but this ksubset reads only up to version ", kStoreVersion, "; try a newer one");
  }
  const auto number = [&](const char* key, Index least, Index most) {
    return std::clamp(io::parse_integer(header.metadata[key]).value_or(0), least, most);
  };
  const auto word = [&](const char* key) {
    return std::strtoull(header.metadata[key].c_str(), nullptr, 10);
  };
  constexpr Index kVast = Index{1} << 40;
  Shard shard;
  shard.settings = {number("k", 1, 65536),
                    io::parse_number(header.metadata["temperature"], false).value_or(0),
                    number("vocab_size", 1, INT32_MAX),
                    number("world_size", 1, 999999),
                    word("seed"),
                    word("teacher")};
  shard.rank = number("rank", 0, shard.settings.world_size - 1);
  shard.number = number("shard", 0, kVast);
  shard.first = number("first", 0, kVast);
  shard.positions = number("positions", 0, kVast);
  shard.last = number("last", 0, 1) != 0;
  for (const io::Tensor& tensor : header.tensors) {
    if (tensor.name == "records") shard.record_bytes = tensor.bytes;
    if (tensor.name == "table") shard.sequences = tensor.bytes / kRowBytes;
  }
  if (text != header_text(shard)) {
    fail(input.name(), "is damaged or altered: its header does not match its checksum");
  }
  if (input.size() != shard.file_size()) {
    fail(input.name(), "is damaged: it has ", input.size(), " bytes, but its header promises ",
         shard.file_size());
  }
  if (name != shard.file_name()) fail(input.name(), "was written as ", shard.file_name());
  return shard;
}

MappedShard::MappedShard(const std::string& folder, const Shard& shard) : shard_(shard) {
  const std::string path = concat(folder, '/', shard.file_name());
  name_ = io::printable(path);
  const auto file = io::Descriptor::open(path, O_RDONLY, name_, "open");
  struct stat status{};
  if (::fstat(file.fd(), &status) != 0) io::fail_system(name_, "open");
  if (status.st_size != shard.file_size()) fail(name_, "has changed since the store was opened");
  void* const mapped = ::mmap(nullptr, shard.file_size(), PROT_READ, MAP_SHARED, file.fd(), 0);
  if (mapped == MAP_FAILED) io::fail_system(name_, "map");
  bytes_ = static_cast<std::uint8_t*>(mapped);
}

MappedShard::~MappedShard() { ::munmap(bytes_, shard_.file_size()); }

Sequence MappedShard::read(Index sequence) const {
  const auto row_at = [&](Index i) {
    Row row{};
    if (i >= 0)
      std::memcpy(&row, bytes_ + kHeaderBytes + shard_.record_bytes + i * kRowBytes, kRowBytes);
    return row;
  };
  const Row row = row_at(sequence - shard_.first);
  const std::uint64_t end = std::min<std::uint64_t>(row[kEnd], shard_.record_bytes);
  const std::uint64_t begin = std::min(row_at(sequence - shard_.first - 1)[kEnd], end);
  const std::span record(bytes_ + kHeaderBytes + begin, end - begin);
  try {
    if (end != row[kEnd] || record_checksum(shard_, sequence, row, record) != row[kChecksum]) {
      throw std::invalid_argument("it does not match its checksum");
    }
    const auto positions = std::min<std::uint64_t>(row[kPositions], kMostPositions + 1);
    Sequence found = decode(record, static_cast<Index>(positions), shard_.settings);
    if (digest(found.tokens) != row[kDigest]) {
      throw std::invalid_argument("its tokens do not match their digest");
    }
    return found;
  } catch (const std::invalid_argument& error) {
    fail(name_, "is damaged or altered in its sequence ", sequence - shard_.first, ": ",
         error.what());
  }
}

ShardWriter::ShardWriter(const std::string& folder, const Shard& shard)
    : shard_(shard),
      name_(io::printable(concat(folder, '/', shard.file_name()))),
      file_(concat(folder, '/', shard.file_name()), name_) {}

void ShardWriter::append(std::span<const Index> tokens, std::span<const std::uint8_t> record) {
  file_.contents().write(record.data(), std::ssize(record), kHeaderBytes + shard_.record_bytes);
  Row row{shard_.record_bytes + record.size(), tokens.size(), digest(tokens), 0};
  row[kChecksum] = record_checksum(shard_, shard_.end(), row, record);
  table_.insert(table_.end(), row.begin(), row.end());
  shard_.record_bytes += std::ssize(record);
  shard_.positions += std::ssize(tokens);
  ++shard_.sequences;
}

void ShardWriter::publish(bool last) {
  shard_.last = last;
  const io::Descriptor& file = file_.contents();
  const std::string text = header_text(shard_);
  const std::uint64_t length = text.size();
  file.write(&length, sizeof length, 0);
  file.write(text.data(), std::ssize(text), sizeof length);
  file.write(table_.data(), kRowBytes * shard_.sequences, kHeaderBytes + shard_.record_bytes);
  // An append that failed may have written past the end.
  if (::ftruncate(file.fd(), shard_.file_size()) != 0 || ::fsync(file.fd()) != 0) {
    io::fail_system(name_, "write");
  }
  file_.finish();
  if (!file_.create_target()) {
    fail(name_, "has just been written by another writer of rank ", shard_.rank,
         "; give each process its own rank, and all the same world_size");
  }
}

}  // namespace ksubset::store
