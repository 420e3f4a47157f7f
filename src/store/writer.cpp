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
  if (broken_) io::fail(io::printable(folder_), "a shard could not be written; open it again");
  if (open_) return *open_;
  return open_.emplace(folder_, Shard{settings_, rank_, std::ssize(stored_.all()), stored()});
}

void StoreWriter::append(std::span<const Sequence> batch) {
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
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (next_ >= stored()) open_shard().append(batch[i].tokens, records[i]);
    ++next_;
    if (open_shard().shard().positions >= shard_positions_) flush(false);
  }
}

void StoreWriter::flush(bool last) {
  if (broken_ && !last) return;  // That error is on its way, and another would hide it.
  ShardWriter& writer = open_shard();
  if (writer.shard().sequences == 0 && (!last || stored_.finished())) return;
  const detail::InterruptScope uninterrupted(nullptr);
  broken_ = true;
  writer.publish(last);
  stored_.add(folder_, writer.shard());
  open_.reset();
  broken_ = false;
}

}  // namespace ksubset::store
