#include "io/records.hpp"

#include <algorithm>

#include "io/limits.hpp"

namespace ksubset::io {
namespace {

constexpr Index kSampleRecords = 200;
constexpr Index kSampleBytes = Index{256} << 10;
/// However long they are: enough for a title, a header and a few rows.
constexpr Index kFewestSampleRecords = 5;

constexpr std::size_t kNone = std::string_view::npos;

bool is_separator(char c) { return c == ',' || c == ';' || c == '\t' || c == '|'; }

bool is_blank(std::string_view text) {
  return text.starts_with("```") || std::all_of(text.begin(), text.end(), [](char c) {
           return is_space(c) || is_separator(c) || c == '"' || c == '\x1a';
         });
}

struct Extent {
  /// Where the line end is, or the size of the text.
  std::size_t size = 0;
  Index inner_line_ends = 0;
  bool in_quotes = false;
};

/// Follows quotation marks to the end of a record. A mark opens only at the start of a field, so
/// the one in `12" pizza` is plain text.
Extent scan_record(std::string_view text) {
  Extent extent;
  bool may_open = true;
  for (; extent.size < text.size(); ++extent.size) {
    const char c = text[extent.size];
    if (extent.in_quotes) {
      // `may_open` stays set, so the second mark of a doubled pair opens again.
      extent.in_quotes = c != '"';
      if (c == '\r' || (c == '\n' && text[extent.size - 1] != '\r')) ++extent.inner_line_ends;
    } else if (c == '\n' || c == '\r') {
      break;
    } else if (c == '"' && may_open) {
      extent.in_quotes = true;
    } else if (c != ' ') {
      may_open = is_separator(c);
    }
  }
  return extent;
}

}  // namespace

bool Record::is_empty_cell() const { return trim(text) == "\"\""; }

RecordReader::RecordReader(Input input, Index skip_lines, Index batch_bytes, bool keep_empty_cells)
    : input_(std::move(input)),
      skip_lines_(skip_lines),
      batch_bytes_(batch_bytes),
      keep_empty_cells_(keep_empty_cells) {
  detect_encoding();
  take_sample();
}

double RecordReader::progress() const {
  if (!input_.seekable()) return -1;
  return static_cast<double>(input_.position()) / static_cast<double>(input_.size());
}

void RecordReader::detect_encoding() {
  const std::string start(input_.peek(256));
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    is_utf16_ = true;
    big_endian_ = start[0] == '\xfe';
    input_.skip(2);
    return;
  }
  if (start.starts_with("\xef\xbb\xbf")) input_.skip(3);
  // With no byte-order mark, UTF-16 shows in the zero beside each ASCII character.
  const auto zero = [&](std::size_t i) { return start[i] == '\0'; };
  if (start.size() >= 4 && zero(0) == zero(2) && zero(1) == zero(3) && zero(0) != zero(1)) {
    is_utf16_ = true;
    big_endian_ = zero(0);
    return;
  }
  if (zero(0) || std::any_of(start.begin(), start.end(), [](char c) { return c > 0 && c < 7; })) {
    fail(name(), "is not text, .npy or safetensors, or is truncated before its format shows");
  }
}

void RecordReader::take_sample() {
  for (Index bytes = 0; std::ssize(sample_) < kFewestSampleRecords ||
                        (std::ssize(sample_) < kSampleRecords && bytes < kSampleBytes);) {
    cut_batch(1);
    if (batch_.empty()) break;
    sample_.push_back(batch_[0]);
    sample_.back().text = sample_text_.emplace_back(batch_[0].text);
    bytes += std::ssize(batch_[0].text);
  }
  if (sample_.empty()) fail(name(), "has no rows");
}

std::span<const Record> RecordReader::read(Index most) {
  if (const Index count = std::min(most, std::ssize(sample_) - replayed_); count > 0) {
    return sample().subspan(std::exchange(replayed_, replayed_ + count), count);
  }
  cut_batch(most);
  return batch_;
}

void RecordReader::cut_batch(Index most) {
  batch_.clear();
  while (std::ssize(batch_) < most) {
    if (Record record; cut_record(record)) {
      const bool kept = !is_blank(record.text) || (keep_empty_cells_ && record.is_empty_cell());
      if (record.line > skip_lines_ && kept) batch_.push_back(record);
    } else if (batch_.empty() && !at_end_) {
      refill();  // It moves the text, so not once a record points there.
    } else {
      break;
    }
  }
}

bool RecordReader::cut_record(Record& record) {
  const std::string_view rest(buffer_.data() + next_, end_ - next_);
  if (rest.empty()) return false;
  if (line_feed_ < next_) {
    line_feed_ = next_ + static_cast<Index>(std::min(rest.find('\n'), rest.size()));
  }
  // Most records hold no quotation mark, and vectorised searches settle them.
  std::string_view line = rest.substr(0, line_feed_ - next_);
  line = line.substr(0, line.find('\r'));
  const bool plain = line_ <= skip_lines_ || line.find('"') == kNone;
  const Extent extent = plain ? Extent{line.size()} : scan_record(rest);

  if (extent.in_quotes && (at_end_ || extent.size > kMaxLineBytes)) {
    fail(at_line(name(), line_), "a quotation mark opens and never closes");
  }
  if (extent.size > kMaxLineBytes) {
    fail(at_line(name(), line_), "the line is longer than the limit of ", kMaxLineBytes / kMiB,
         " MiB");
  }
  const std::string_view line_end = rest.substr(extent.size, 2);
  if (!at_end_ && (line_end.empty() || line_end == "\r")) return false;
  record = {rest.substr(0, extent.size), line_, extent.inner_line_ends > 0};
  next_ += static_cast<Index>(extent.size) + (line_end == "\r\n" ? 2 : line_end.empty() ? 0 : 1);
  line_ += 1 + extent.inner_line_ends;
  return true;
}

void RecordReader::refill() {
  std::memmove(buffer_.data(), buffer_.data() + next_, end_ - next_);
  end_ -= std::exchange(next_, 0);
  line_feed_ = -1;
  // Reads grow with the file, so that a small one needs little memory, and with an unfinished
  // record, so that scanning it again and again stays linear.
  const Index bytes = std::max({std::min(input_.position(), batch_bytes_), end_, Index{4096}});
  if (is_utf16_) {
    at_end_ = read_utf16(bytes) == 0;
    return;
  }
  if (std::ssize(buffer_) < end_ + bytes) buffer_.resize(end_ + bytes);
  const Index got = input_.read(buffer_.data() + end_, bytes);
  end_ += got;
  at_end_ = got < bytes;
}

Index RecordReader::read_utf16(Index bytes) {
  constexpr char32_t kReplacement = 0xfffd;
  std::string raw(bytes / 2 * 2, '\0');
  const Index got = input_.read(raw.data(), std::ssize(raw));
  if (got % 2 != 0) fail(name(), "is truncated: its UTF-16 text ends inside a character");
  buffer_.resize(end_);
  const Index high = big_endian_ ? 0 : 1;
  for (Index i = 0; i < got; i += 2) {
    const char32_t unit = static_cast<unsigned char>(raw[i + high]) << 8U |
                          static_cast<unsigned char>(raw[i + 1 - high]);
    const bool low_surrogate = unit >> 10 == 0x37;
    if (const char32_t first = std::exchange(high_surrogate_, 0)) {
      append_utf8(buffer_, low_surrogate ? 0x10000 + ((first & 0x3ff) << 10 | (unit & 0x3ff))
                                         : kReplacement);
      if (low_surrogate) continue;
    }
    if (unit >> 10 == 0x36) {
      high_surrogate_ = unit;
    } else {
      append_utf8(buffer_, low_surrogate ? kReplacement : unit);
    }
  }
  end_ = std::ssize(buffer_);
  return got;
}

}  // namespace ksubset::io
