#include "store/reader.hpp"

#include <algorithm>
#include <cmath>

namespace ksubset::store {

void check_settings(const std::string& folder, const Shard& shard, const Settings& wanted,
                    std::string_view whose) {
  const auto compare = [&](const char* name, auto own, auto other) {
    if (own == other) return;
    io::fail(io::printable(io::concat(folder, '/', shard.file_name())), "has ", name, ' ',
             io::write_json(own), ", but ", whose, " has ", io::write_json(other));
  };
  compare("k", shard.settings.k, wanted.k);
  compare("temperature", shard.settings.temperature, wanted.temperature);
  compare("vocab_size", shard.settings.vocab_size, wanted.vocab_size);
  compare("world_size", shard.settings.world_size, wanted.world_size);
  compare("seed", shard.settings.seed, wanted.seed);
  if (shard.settings.teacher == wanted.teacher) return;
  io::fail(io::printable(folder), shard.file_name(), " is of another teacher than ", whose);
}

void RankShards::add(const std::string& folder, const Shard& shard) {
  Shard next = shard;
  next.number = std::ssize(shards_);
  if (shard.number != next.number) io::fail(io::printable(folder), "lacks ", next.file_name());
  if (shard.first != sequences()) {
    io::fail(io::printable(folder), shard.file_name(), " does not follow on from the shard before");
  }
  shards_.push_back(shard);
}

Sequence RankShards::read(const std::string& folder, Index sequence) const {
  const Shard& shard = *std::ranges::upper_bound(shards_, sequence, {}, &Shard::end);
  return MappedShard(folder, shard).read(sequence);
}

StoreReader::StoreReader(const std::string& folder) : folder_(folder) {
  if (::access(folder.c_str(), F_OK) != 0) io::fail_system(io::printable(folder), "open");
  const std::vector<std::string> names = shard_names(folder);
  if (names.empty()) io::fail(io::printable(folder), "is no folder with shards of targets");
  for (const std::string& name : names) {
    const Shard shard = read_shard_header(folder, name);
    if (ranks_.empty()) settings_ = shard.settings;
    check_settings(folder, shard, settings_, names[0]);
    ranks_[shard.rank].add(folder, shard);
    counts_[shard.rank] = shard.end();
  }
}

void StoreReader::limit_to(const std::map<Index, Index>& counts) {
  for (const auto& [rank, count] : counts) {
    if (ranks_[rank].sequences() >= count) continue;
    io::fail(io::printable(folder_), "has lost sequences since it was first opened");
  }
  counts_ = counts;
}

std::optional<Index> StoreReader::unfinished_rank() const {
  for (Index rank = 0; rank < settings_.world_size; ++rank) {
    if (!ranks_.contains(rank) || !ranks_.at(rank).finished()) return rank;
  }
  return std::nullopt;
}

Index StoreReader::in_rounds(Index rounds) const {
  Index count = 0;
  for (const auto& [rank, own] : counts_) count += std::min(own, rounds);
  return count;
}

Sequence StoreReader::read(Index number) const {
  Index round = 0;
  for (Index step = Index{1} << 41; step > 0; step /= 2) {
    if (in_rounds(round + step) <= number) round += step;
  }
  Index turn = number - in_rounds(round);
  for (const auto& [rank, count] : counts_) {
    if (count > round && turn-- == 0) return ranks_.at(rank).read(folder_, round);
  }
  throw std::out_of_range("the store has no such sequence");
}

io::Json StoreReader::inspect(const std::function<void(Index, double)>& progress) const {
  const auto total = static_cast<double>(std::max<Index>(size(), 1));
  Index files = 0;
  Index sequences = 0;
  Index positions = 0;
  Index bytes = 0;
  for (const auto& [rank, shards] : ranks_) {
    for (const Shard& shard : shards.all()) {
      const MappedShard mapped(folder_, shard);
      for (Index i = shard.first; i < shard.end(); ++i) {
        detail::check_interrupt();
        positions += std::ssize(mapped.read(i).tokens);
      }
      bytes += shard.file_size();
      progress(++files, static_cast<double>(sequences += shard.sequences) / total);
    }
  }
  return {{"version", kStoreVersion},
          {"k", settings_.k},
          {"temperature", settings_.temperature},
          {"vocab_size", settings_.vocab_size},
          {"world_size", settings_.world_size},
          {"seed", settings_.seed},
          {"finished", !unfinished_rank()},
          {"shards", files},
          {"sequences", sequences},
          {"positions", positions},
          {"bytes", bytes},
          {"bytes_per_position", std::round(100 * static_cast<double>(bytes) /
                                            std::max(static_cast<double>(positions), 1.0)) /
                                     100}};
}

}  // namespace ksubset::store
