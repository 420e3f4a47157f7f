#pragma once

#include <string>
#include <vector>

#include "io/part_file.hpp"
#include "store/sequence_code.hpp"

// One file of a store: consecutive sequences of one rank. docs/formats.md has the layout. Faults of
// files are io::FileError.
namespace ksubset::store {

inline constexpr int kStoreVersion = 1;

/// What a shard's header says.
struct Shard {
  Settings settings;
  Index rank = 0;
  /// Among its rank's shards.
  Index number = 0;
  /// Its first sequence, among its rank's.
  Index first = 0;
  Index sequences = 0;
  Index positions = 0;
  Index record_bytes = 0;
  /// Whether its writer ended with it.
  bool last = false;

  [[nodiscard]] std::string file_name() const;
  [[nodiscard]] Index file_size() const;
  [[nodiscard]] Index end() const { return first + sequences; }
};

bool is_shard_name(const std::string& name);
/// The names of a folder's shards, by rank and then by number. None if it is no folder.
std::vector<std::string> shard_names(const std::string& folder);

/// Checks the header and the file's size.
Shard read_shard_header(const std::string& folder, const std::string& name);

/// A shard in memory, of which only what is read takes any.
class MappedShard {
 public:
  MappedShard(const std::string& folder, const Shard& shard);
  MappedShard(const MappedShard&) = delete;
  MappedShard& operator=(const MappedShard&) = delete;
  ~MappedShard();

  /// `sequence` counts among its rank's. Checks the checksum and the tokens' digest.
  [[nodiscard]] Sequence read(Index sequence) const;

 private:
  const Shard& shard_;
  std::string name_;
  std::uint8_t* bytes_;
};

/// Writes records as they come, into a file that has no name until `publish`.
class ShardWriter {
 public:
  /// `shard` has no sequences yet.
  ShardWriter(const std::string& folder, const Shard& shard);

  [[nodiscard]] const Shard& shard() const { return shard_; }
  /// If it throws, the shard is as it was.
  void append(std::span<const Index> tokens, std::span<const std::uint8_t> record);
  /// Never replaces a file.
  void publish(bool last);

 private:
  Shard shard_;
  std::string name_;
  io::PartFile file_;
  std::vector<std::uint64_t> table_;
};

}  // namespace ksubset::store
