#pragma once

#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/input.hpp"

namespace ksubset::io {

/// A line of a text file without its line end; several lines, if a quoted field spans them.
struct Record {
  std::string_view text;
  /// Its first line, from 1.
  Index line = 0;
  bool spans_lines = false;

  /// Whether it starts as a comment does.
  [[nodiscard]] bool has_comment_mark() const { return text.starts_with("# "); }
  /// Whether it is `""`, as CSV writers spell a missing value in a table of one column.
  [[nodiscard]] bool is_empty_cell() const;
};

/// Cuts a text file into records. It takes UTF-8, single-byte encodings and UTF-16, and any mix of
/// LF, CRLF and CR. Blank lines, lines of bare separators and Markdown fences are passed over.
class RecordReader {
 public:
  /// Unless `keep_empty_cells`, a line `""` counts as blank.
  RecordReader(Input input, Index skip_lines, Index batch_bytes, bool keep_empty_cells = false);

  [[nodiscard]] const std::string& name() const { return input_.name(); }
  /// As MatrixReader::progress.
  [[nodiscard]] double progress() const;

  /// The first records, from which a layout is worked out. They stay valid, and `read` gives them
  /// again. There is at least one.
  [[nodiscard]] std::span<const Record> sample() const { return sample_; }
  /// Makes `read` start at this record of the sample.
  void start_at(Index record) { replayed_ = record; }

  /// From 1 to `most` records, valid until the next call; none at the end.
  std::span<const Record> read(Index most);

 private:
  void detect_encoding();
  void take_sample();
  void cut_batch(Index most);
  bool cut_record(Record& record);
  void refill();
  Index read_utf16(Index bytes);

  Input input_;
  Index skip_lines_;
  Index batch_bytes_;
  bool keep_empty_cells_;
  bool is_utf16_ = false;
  bool big_endian_ = false;
  char32_t high_surrogate_ = 0;

  /// Its bytes [next_, end_) are yet to be cut.
  std::string buffer_;
  Index next_ = 0;
  Index end_ = 0;
  bool at_end_ = false;
  /// Where the next LF is, or end_; searched again once next_ has passed it.
  Index line_feed_ = -1;
  Index line_ = 1;
  std::vector<Record> batch_;

  std::deque<std::string> sample_text_;
  std::vector<Record> sample_;
  Index replayed_ = 0;
};

}  // namespace ksubset::io
