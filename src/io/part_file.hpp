#pragma once

#include <string>

#include "io/descriptor.hpp"

namespace ksubset::io {

/// A new file that is written in its target's folder, and takes the target's place in one step.
///
/// Where the file system allows, it has no name until then, so nothing is left however the process
/// ends. Elsewhere it has a hidden one, which goes with this object, at `exit`, and at a signal
/// that would end the process.
class PartFile {
 public:
  enum class Naming : bool { late, at_once };

  /// `shown` is the target's name in messages.
  PartFile(std::string target, std::string shown, Naming naming = Naming::late);
  PartFile(const PartFile&) = delete;
  PartFile& operator=(const PartFile&) = delete;
  ~PartFile();

  [[nodiscard]] const Descriptor& contents() const { return file_; }

  /// Does all that may well fail, after the last write.
  void finish();
  /// After `finish`. A target that is a symbolic link is itself replaced.
  void replace_target() { move_to(target_); }
  /// The same, unless the target exists. Returns whether it took the place.
  [[nodiscard]] bool create_target();
  /// `replace_target`, for another path on the target's file system.
  void move_to(const std::string& path);

 private:
  /// `create(path)` is a system call that fails with EEXIST if the name is taken. Returns its
  /// result.
  template <class Create>
  int take_hidden_name(const Create& create);

  std::string target_;
  std::string shown_;
  Descriptor file_;
  struct HiddenName* name_ = nullptr;
};

/// With its final slash; "./" for a bare name.
std::string folder_of(const std::string& path);

}  // namespace ksubset::io
