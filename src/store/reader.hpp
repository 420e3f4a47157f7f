#pragma once

#include <functional>
#include <map>
#include <optional>

#include "io/json.hpp"
#include "store/shard.hpp"

namespace ksubset::store {

/// Throws unless `shard`, of that folder, has the `wanted` settings, which `whose` has.
void check_settings(const std::string& folder, const Shard& shard, const Settings& wanted,
                    std::string_view whose);

/// One rank's shards, in order.
class RankShards {
 public:
  /// Throws if one is missing before it.
  void add(const std::string& folder, const Shard& shard);

  [[nodiscard]] const std::vector<Shard>& all() const { return shards_; }
  [[nodiscard]] Index sequences() const { return shards_.empty() ? 0 : shards_.back().end(); }
  [[nodiscard]] bool finished() const { return !shards_.empty() && shards_.back().last; }
  [[nodiscard]] Sequence read(const std::string& folder, Index sequence) const;

 private:
  std::vector<Shard> shards_;
};

/// A folder of shards, as it was when it was opened. It holds no file open, so any number of
/// threads and forked processes may read. The ranks take turns, for as long as each has sequences.
class StoreReader {
 public:
  explicit StoreReader(const std::string& folder);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] Index size() const { return in_rounds(INT64_MAX); }
  /// The first rank whose writer has not ended.
  [[nodiscard]] std::optional<Index> unfinished_rank() const;
  /// How many sequences each rank has. A reader that opens the store later numbers them as this one
  /// does after `limit_to` those.
  [[nodiscard]] const std::map<Index, Index>& counts() const { return counts_; }
  void limit_to(const std::map<Index, Index>& counts);
  /// `number` is below `size`.
  [[nodiscard]] Sequence read(Index number) const;

  /// Reads every sequence, and tells `progress` how many shards and what share are done.
  [[nodiscard]] io::Json inspect(const std::function<void(Index, double)>& progress) const;

 private:
  [[nodiscard]] Index in_rounds(Index rounds) const;

  std::string folder_;
  Settings settings_;
  std::map<Index, RankShards> ranks_;
  std::map<Index, Index> counts_;
};

}  // namespace ksubset::store
