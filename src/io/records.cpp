#include "io/records.hpp"

#include <algorithm>

#include "io/limits.hpp"
#include "ksubset/core/executor.hpp"

namespace ksubset::io {
namespace {

bool is_separator(char c) { return c == ',' || c == ';' || c == '\t' || c == '|'; }

/// `""` is not: CSV writers spell a missing value so in a table of one column.
bool is_blank(std::string_view text, Index line) {
  const auto is_filler = [](char c) {
    return is_space(c) || is_separator(c) || c == '"' || c == 26;
  };
  const auto is_letter = [](char c) { return c >= 'a' && c <= 'z'; };
  if (text.starts_with("```")) return std::ranges::all_of(text.substr(3), is_letter);
  if (line == 1 && text.starts_with("sep=")) text.remove_prefix(4);
  return std::ranges::all_of(text, is_filler) && text != "\"\"";
}

/// Follows quotation marks to the end of a record, and counts the line ends inside them. A mark
/// opens only at the start of a field, so the one in `12" pizza` is plain text.
std::string_view quoted_record(std::string_view text, Index& line_ends, bool& in_quotes) {
  bool may_open = true;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_quotes) {
      // `may_open` stays set, so the second mark of a doubled pair opens again.
      in_quotes = c != '"';
      if (c == '\r' || (c == '\n' && text[i - 1] != '\r')) ++line_ends;
    } else if (c == '\n' || c == '\r') {
      return text.substr(0, i);
    } else if (c == '"' && may_open) {
      in_quotes = true;
    } else if (c != ' ') {
      may_open = is_separator(c);
    }
  }
  return text;
}

}  // namespace

RecordReader::RecordReader(Input input, const ReadOptions& options)
    : input_(std::move(input)),
      skip_lines_(options.skip_lines),
      batch_bytes_(kMiB *
                   (options.executor == nullptr ? 1 : std::min(options.executor->threads(), 64))) {
  const std::string mark(input_.peek(2));
  const std::string encoding =
      mark == "\xff\xfe" || mark == "\xfe\xff" ? "UTF-16" : options.encoding;
  if (!encoding.empty()) {
    iconv_t converter = ::iconv_open("UTF-8", encoding.c_str());
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
      fail(input_.name(), "cannot be decoded: iconv knows no encoding ", quote(encoding));
    }
    converter_.reset(converter);
  }
  append(4096);
  if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
  const std::string_view start = rest_.substr(0, 256);
  if (start.substr(0, 2).find('\0') != std::string_view::npos ||
      std::ranges::any_of(start, [](char c) { return c > 0 && c < 7; })) {
    fail(input_.name(), "is not text, .npy or safetensors, or is truncated before its format ",
         "shows; for UTF-16 with no byte-order mark give ", options.flag("encoding"), " UTF-16LE");
  }
}

std::span<const Record> RecordReader::sample() {
  // However long they are: enough for a title, a header and a few rows.
  constexpr Index kFewest = 5;
  constexpr Index kBytes = kMiB / 4;
  for (;; append(std::max<Index>(std::ssize(rest_), 4096))) {
    const std::string_view start = rest_;
    cut_batch(kSampleRecords);
    start_at({start, 1});
    const Index enough = std::ssize(rest_) < kBytes ? kSampleRecords : kFewest;
    if (std::ssize(batch_) >= enough || at_end_) break;
  }
  if (batch_.empty()) fail(input_.name(), "has no rows");
  const auto is_late = [this](const Record& record) {
    return record.text.data() - rest_.data() > kBytes;
  };
  while (std::ssize(batch_) > kFewest && is_late(batch_.back())) batch_.pop_back();
  return batch_;
}

void RecordReader::start_at(const Record& record) {
  rest_ = {record.text.begin(), rest_.end()};
  line_ = record.line;
  follows_blank_ = record.follows_blank;
}

std::span<Record> RecordReader::read(Index most) {
  for (cut_batch(most); batch_.empty() && !at_end_; cut_batch(most)) {
    // Reads grow with the file, so that a small one needs little memory, and with an unfinished
    // record, so that scanning it again and again stays linear.
    append(std::max(std::min(input_.position(), batch_bytes_), std::ssize(rest_)));
  }
  return batch_;
}

void RecordReader::cut_batch(Index most) {
  batch_.clear();
  for (const char* line_feed = nullptr; std::ssize(batch_) < most && !rest_.empty();) {
    // Most records hold no quotation mark, and vectorised searches settle them.
    if (line_feed == nullptr || line_feed < rest_.data()) {
      line_feed = rest_.data() + std::min(rest_.find('\n'), rest_.size());
    }
    std::string_view text = rest_.substr(0, line_feed - rest_.data());
    text = text.substr(0, text.find('\r'));
    Index line_ends = 0;
    bool in_quotes = false;
    if (line_ > skip_lines_ && text.find('"') != std::string_view::npos) {
      text = quoted_record(rest_, line_ends, in_quotes);
    }
    if (text.size() > kMaxLineBytes || (in_quotes && at_end_)) {
      fail(at_line(input_.name(), line_), in_quotes
                                              ? "a quotation mark opens and never closes"
                                              : "the line is longer than the limit of 32 MiB");
    }
    // Python's csv module ends a line with CR CR LF in a file that Windows opened as text.
    const std::string_view end = rest_.substr(text.size(), 3);
    if (!at_end_ && end.size() < 3 && !end.ends_with('\n')) return;
    const bool blank = is_blank(text, line_);
    if (line_ > skip_lines_ && !blank)
      batch_.push_back({text, line_, line_ends > 0, follows_blank_});
    follows_blank_ = blank;
    const std::size_t end_bytes = end == "\r\r\n" ? 3 : end.starts_with("\r\n") ? 2 : 1;
    rest_.remove_prefix(text.size() + std::min(end_bytes, end.size()));
    line_ += 1 + line_ends;
  }
}

void RecordReader::append(Index bytes) {
  // No encoding takes more than four bytes of UTF-8 for one of its own.
  std::size_t room = converter_ ? 4 * (bytes += 16) : bytes;
  if (!rest_.empty()) std::memmove(buffer_.data(), rest_.data(), rest_.size());
  if (buffer_.size() < rest_.size() + room) buffer_.resize(rest_.size() + room);
  char* end = buffer_.data() + rest_.size();
  if (converter_) {
    std::string raw(input_.peek(bytes));
    char* next = raw.data();
    std::size_t left = raw.size();
    ::iconv(converter_.get(), &next, &left, &end, &room);
    if (input_.skip(next - raw.data()) == 0 && left > 0) {
      fail(input_.name(), "is truncated, or not in its encoding, at byte ", input_.position());
    }
  } else {
    end += input_.read(end, bytes);
  }
  rest_ = {buffer_.data(), end};
  at_end_ = input_.peek(1).empty();
}

}  // namespace ksubset::io
