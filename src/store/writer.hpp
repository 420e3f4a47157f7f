#pragma once

#include <optional>

#include "store/reader.hpp"

namespace ksubset::store {

/// Adds one rank's sequences to a folder, which exists. It starts at sequence 0, and what is stored
/// already is compared and passed over. So a program that is run again stores nothing twice.
class StoreWriter {
 public:
  /// A shard is published once it has `shard_positions`.
  StoreWriter(std::string folder, const Settings& settings, Index rank, Index shard_positions);

  /// The number of the next sequence, among this rank's.
  [[nodiscard]] Index next() const { return next_; }
  [[nodiscard]] Index stored() const { return stored_.sequences(); }
  /// `number` is below `stored`.
  [[nodiscard]] std::vector<Index> tokens(Index number) const {
    return stored_.read(folder_, number).tokens;
  }
  /// Moves past the stored sequences.
  void resume() { next_ = std::max(next_, stored()); }
  /// If one is bad, it throws std::invalid_argument and takes none.
  void append(std::span<const Sequence> batch);
  /// Publishes what has been appended. With `last`, that marks this rank's part as whole.
  void flush(bool last);

 private:
  ShardWriter& open_shard();
  void check_whole() const;
  void publish(bool last);

  std::string folder_;
  Settings settings_;
  Index rank_;
  Index shard_positions_;
  RankShards stored_;
  std::optional<ShardWriter> open_;
  Index next_ = 0;
  /// Whether a batch was written only in part, and whether a shard could not be published. Whatever
  /// came next would get wrong numbers.
  bool torn_ = false;
  bool lost_ = false;
};

}  // namespace ksubset::store
