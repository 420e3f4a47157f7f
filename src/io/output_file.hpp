#pragma once

#include <span>
#include <string>
#include <string_view>

#include "io/descriptor.hpp"

namespace ksubset::io {

/// A file that appears whole or not at all. It is written under a hidden name beside its target
/// and renamed by `commit`; until then the target keeps what it held. A pipe, a device or "-"
/// (standard output) is sent nothing before `commit`.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  /// For going back over what has been appended.
  [[nodiscard]] const Descriptor& contents() const { return file_; }

  /// Publishes `files` together: whatever may well fail is done for all before any is renamed.
  static void commit(std::span<OutputFile* const> files);

 private:
  void create_beside_target();
  void finish_writing();
  void forget_temporary();

  std::string name_;
  std::string target_;
  std::string temporary_;
  Descriptor file_;
  Descriptor stream_;
};

/// Makes the signals that end a program remove unfinished OutputFiles first. Threads other than
/// the one that owns those files must be started under a SignalBlock.
void remove_unfinished_outputs_on_signals();

bool is_standard_output(const std::string& path);

/// Whether writing `output` would replace `input`, under any of its names. An input "-" is
/// standard input. Neither has to exist yet.
bool would_overwrite(const std::string& output, const std::string& input);

}  // namespace ksubset::io
