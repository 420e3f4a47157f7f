#include "store/writer.hpp"

namespace ksubset::store {

StoreWriter::StoreWriter(std::string folder, const Settings& settings, Index rank,
                         Index shard_positions)
    : folder_(std::move(folder)),
      settings_(settings),
      rank_(rank),
      shard_positions_(shard_positions) {
  // Of the other ranks, which may be writing, one shard tells the settings.
  const std::vector<std::string> names = shard_names(folder_);
  const std::string own = Shard{.settings = settings, .rank = rank}.file_name();
  for (const std::string& name : names) {
    const bool is_own = name.starts_with(own.substr(0, own.rfind('-')));
    if (!is_own && name != names[0]) continue;
    const Shard shard = read_shard_header(folder_, name);
    check_settings(folder_, shard, settings, "this writer");
    if (is_own) stored_.add(folder_, shard);
  }
  open_shard();  // A folder that cannot be written fails now, and not after the teacher has run.
}

ShardWriter& StoreWriter::open_shard() {
  if (open_) return *open_;
  return open_.emplace(folder_, Shard{settings_, rank_, std::ssize(stored_.all()), stored()});
}

void StoreWriter::append(std::span<const Sequence> batch) {
  check_whole();
  std::vector<std::vector<std::uint8_t>> records;
  for (Index number = next_; const Sequence& sequence : batch) {
    try {
      records.push_back(encode(sequence, settings_));
      if (number < stored() && tokens(number) != sequence.tokens) {
        throw std::invalid_argument(
            "it is stored already, with other tokens. To add sequences after the stored ones, call "
            "resume() first; for other data, use another folder");
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(
          io::concat("TargetWriter.append: sequence ", number, ": ", error.what()));
    }
    ++number;
  }
  // Writing a batch is quick, and a part of one would be stored twice if the call were tried again.
  const detail::InterruptScope uninterrupted(nullptr);
  torn_ = true;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (next_ >= stored() && stored_.finished()) publish(false);  // It is no longer whole.
    if (next_ >= stored()) open_shard().append(batch[i].tokens, records[i]);
    ++next_;
    if (open_shard().shard().positions >= shard_positions_) publish(false);
  }
  torn_ = false;
}

void StoreWriter::check_whole() const {
  if (torn_ || lost_) io::fail(io::printable(folder_), "a write has failed; open the store again");
}

void StoreWriter::flush(bool last) {
  if (last) check_whole();
  if (lost_) return;  // That error is on its way, and another would hide it.
  const detail::InterruptScope uninterrupted(nullptr);
  if (open_shard().shard().sequences > 0 || (last && !stored_.finished())) publish(last);
}

void StoreWriter::publish(bool last) {
  ShardWriter& writer = open_shard();
  lost_ = true;
  writer.publish(last);
  stored_.add(folder_, writer.shard());
  open_.reset();
  lost_ = false;
}

}  // namespace ksubset::store
