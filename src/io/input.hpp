#pragma once

#include <string>
#include <string_view>

#include "io/descriptor.hpp"

namespace ksubset::io {

/// The bytes of a file, a pipe or standard input.
class Input {
 public:
  /// "-" is standard input.
  explicit Input(const std::string& path);

  /// What messages call it.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool seekable() const { return size_ >= 0; }
  /// In bytes; -1 unless seekable.
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index position() const { return position_; }

  /// The next bytes, which stay unread. Fewer than `size` only at the end.
  std::string_view peek(Index size);
  /// Gives fewer than `size` bytes only at the end.
  Index read(void* data, Index size);
  /// The next `size` bytes. If they are not there, the error says that `part` is truncated.
  std::string read_exactly(Index size, std::string_view part);
  /// Returns the bytes passed over, which are fewer than `size` only at the end.
  Index skip(Index size);

  /// Copies the rest of a pipe to a temporary file. Positions keep their meaning.
  void make_seekable();
  /// For a seekable input that has not been read: another, from its start.
  [[nodiscard]] Input again() const;
  /// For a seekable input. Several threads may call it at once.
  Index read_at(Index position, void* data, Index size) const;

 private:
  Input() = default;

  std::string name_;
  Descriptor file_;
  std::string peeked_;
  Index size_ = -1;
  Index position_ = 0;
  /// The file's offset at position 0: a shell may hand over a file that is partly read.
  Index origin_ = 0;
};

}  // namespace ksubset::io
