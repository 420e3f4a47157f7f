#include "cli/labels.hpp"

#include <cmath>

#include "io/array_header.hpp"
#include "io/fields.hpp"
#include "io/unicode.hpp"

namespace ksubset::cli {
namespace {

/// Labels are often saved as floats: 3.0, 3,0 or 3.000e+00.
std::optional<double> number_in(const io::Cell& cell) {
  const auto convert = []<class T>(T value) -> std::optional<double> {
    if constexpr (std::is_arithmetic_v<T>) {
      return static_cast<double>(value);
    } else if (const std::optional<Index> whole = io::parse_integer(value)) {
      return static_cast<double>(*whole);
    } else {
      // "1,000" may as well be a thousand.
      return io::unwrap(value).ends_with(",000") ? std::nullopt : io::parse_number(value);
    }
  };
  return std::visit(convert, cell.value);
}

std::vector<Index> without_unit_axes(std::span<const Index> shape) {
  std::vector<Index> axes(shape.begin(), shape.end());
  std::erase(axes, 1);
  return axes;
}

/// Labels of shape (time, batch) are as many as the rows of (batch, time, classes), but in another
/// order. A flat list on either side says nothing about the order.
void check_shapes(const io::ColumnReader& labels, const io::MatrixInfo& scores) {
  if (scores.shape.empty()) return;
  const std::span<const Index> rows = std::span(scores.shape).first(scores.shape.size() - 1);
  const std::vector<Index> wanted = without_unit_axes(rows);
  const std::vector<Index> given = without_unit_axes(labels.shape());
  if (wanted.size() < 2 || given.size() < 2 || wanted == given) return;
  io::fail(labels.name(), "has labels of shape ", io::shape_text(labels.shape()), ", but ",
           scores.name, " has scores of shape ", io::shape_text(scores.shape), ", which call for ",
           io::shape_text(rows), "; the classes must be the last axis");
}

}  // namespace

ClassLookup::ClassLookup(const io::MatrixInfo& scores, LabelNumbers numbers)
    : scores_(scores), numbers_(numbers), named_(scores.cols) {
  for (Index index = 0; index < std::ssize(scores.column_names); ++index) {
    const std::string& name = scores.column_names[index];
    if (name.empty()) continue;
    const auto enter = [index](auto& map, const std::string& key) {
      if (const auto [entry, is_new] = map.emplace(key, index); !is_new) entry->second = kAmbiguous;
    };
    const std::string key = io::id_key({name});  // So that 7 finds "007" and "7.0".
    enter(exact_, name);
    enter(folded_, io::fold_name(key));
    names_only_ = names_only_ || io::parse_integer(key).value_or(index) != index;
  }
}

std::optional<Index> ClassLookup::find_name(const io::Cell& cell) const {
  if (const auto found = exact_.find(io::decode(io::cell_bytes(cell))); found != exact_.end())
    return found->second;
  const auto found = folded_.find(io::fold_name(io::id_key(cell)));
  return found == folded_.end() ? std::nullopt : std::optional(found->second);
}

bool ClassLookup::is_name(std::string_view field) const {
  return !io::parse_number(field) && find_name({field});
}

Index ClassLookup::resolve(const io::Cell& cell, const std::string& file, Index row) {
  const std::optional<double> number = number_in(cell);
  const double value = number.value_or(0.5);
  const bool is_whole = std::abs(value) <= 0x1p53 && value == std::trunc(value);
  const Index whole = is_whole ? static_cast<Index>(value) : 0;
  const Index index = whole - numbers_.first;
  if (is_whole && whole == numbers_.ignored) return numbers_.ignored_class();
  if (is_whole && !names_only_ && index >= 0 && index < scores_.cols) return index;

  const std::string bytes = io::cell_bytes(cell);
  const auto known = exact_.find(bytes);
  const std::optional<Index> named = known != exact_.end() ? known->second : find_name(cell);
  if (named && *named != kAmbiguous) {
    if (known == exact_.end() && std::ssize(exact_) < 4 * scores_.cols)
      exact_.emplace(bytes, *named);
    named_[*named] = true;
    return *named;
  }

  const std::string text = io::decode(bytes);
  const std::string where = place_of(file, cell.line, row);
  if (text.empty()) io::fail(where, "the label is empty; ", numbers_.ignored, " leaves a row out");
  if (named) io::fail(where, "label ", io::quote(text), " names several classes; give an index");
  if (is_whole && !names_only_) {
    io::fail(where, "label ", whole, " is out of range: the ", scores_.cols, " classes run from ",
             numbers_.first, " to ", scores_.cols - 1 + numbers_.first, ", and ", numbers_.ignored,
             " leaves a row out",
             whole == scores_.cols ? "; if they count from 1, give --first-label 1" : "");
  }
  if (number && !names_only_) io::fail(where, "label ", text, " is not a class index");
  if (scores_.column_names.empty()) {
    io::fail(where, "label ", io::quote(text), " is not a class index, and ", scores_.name,
             " has no header of class names");
  }
  io::fail(where, "label ", io::quote(text), " is none of the classes ",
           io::quote_list(scores_.column_names));
}

LabelStream::LabelStream(io::ColumnReader& column, ClassLookup& classes,
                         const io::MatrixReader& scores)
    : column_(column), classes_(classes), scores_(scores.info()) {
  for (const std::string& doubt : {scores.header_doubt, column.header_doubt}) {
    if (!doubt.empty()) doubts_ += "; " + doubt;
  }
  check_shapes(column, scores_);
  if (column.size() >= 0 && scores_.rows >= 0 && column.size() != scores_.rows) {
    mismatch(column.size(), io::counted(scores_.rows, "row"));
  }
}

void LabelStream::read(std::span<Index> target) {
  for (Index filled = 0; filled < std::ssize(target);) {
    const std::span<const io::Cell> cells = column_.read(std::ssize(target) - filled);
    if (cells.empty()) {
      mismatch(done_, scores_.rows >= 0 ? io::counted(scores_.rows, "row") : "more rows");
    }
    if (done_ == 0) first_line_ = cells[0].line;
    for (const io::Cell& cell : cells) {
      target[filled++] = classes_.resolve(cell, column_.name(), done_++);
    }
  }
}

void LabelStream::finish() {
  Index labels = done_;
  // Counting is bounded, since a pipe need never end.
  constexpr Index kMostExtra = Index{1} << 20;
  while (const Index more = std::ssize(column_.read(4096))) {
    labels += more;
    if (labels - done_ > kMostExtra) {
      io::fail(column_.name(), "has far more labels than the ", io::counted(done_, "row"), " of ",
               scores_.name);
    }
  }
  if (labels != done_) mismatch(labels, io::counted(done_, "row"));
}

void LabelStream::mismatch(Index labels, const std::string& rows) const {
  std::string advice = doubts_;
  if (advice.empty() && first_line_ > 0) {
    advice = io::concat(" (labels were read from line ", first_line_,
                        " on; see --labels-header and --header)");
  }
  io::fail(column_.name(), "has ", io::counted(labels, "label"), ", but ", scores_.name, " has ",
           rows, " of ", io::counted(scores_.cols, "score"), advice);
}

std::string place_of(const std::string& file, Index line, Index row) {
  return line == 0 ? io::concat(file, ": element ", row) : io::at_line(file, line);
}

}  // namespace ksubset::cli
