#pragma once

#include <optional>
#include <unordered_map>

#include "cli/names.hpp"
#include "io/fields.hpp"

namespace ksubset::cli {

/// A column of a text table, whose cells are taken from the rows of its reader's last block.
class TextColumn {
 public:
  TextColumn(const io::MatrixReader& reader, const std::string& name,
             const io::ReadOptions& options)
      : reader_(reader) {
    const io::MatrixInfo& info = reader.info();
    if (info.field_names.empty()) {
      io::fail(info.name, "is not a text table, so it has no column ", io::quote(name));
    }
    column_ = io::find_column(info.name, info.field_names, name);
    kept_ = std::ranges::any_of(options.keep_columns, [&](const std::string& kept) {
      return kept == "*" || io::find_column(info.name, info.field_names, kept) == column_;
    });
  }

  /// Still in any quotation marks.
  [[nodiscard]] std::string_view field(Index row) const {
    io::FieldCursor cursor(reader_.text_of(row), reader_.info().delimiter);
    for (Index i = 0; i < column_ && !cursor.done(); ++i) cursor.next();
    return cursor.done() ? std::string_view() : cursor.next();
  }

  /// The cell of a `noun` that every row must have. A bare NA may also be a name, as of Namibia.
  [[nodiscard]] std::string required(Index row, const char* noun) const {
    const std::string_view own = field(row);
    if (io::unwrap(own).empty()) refuse(row, "the ", noun, " is missing");
    if (!kept_ && own.size() <= 4 && io::is_one_of(io::fold(own), "na n/a <na> #n/a null nan")) {
      refuse(row, io::quote(own), " may mean that the ", noun,
             " is missing; if it is a name, give ", keep_option());
    }
    return io::cell_bytes({own});
  }

  /// The same in UTF-8, and with one spelling for a whole number.
  [[nodiscard]] std::string label(Index row, const char* noun) const {
    const std::string text = required(row, noun);
    return io::id_key({std::string_view(text)});
  }

  /// Whether its cells are taken as they are written, and the option that asks for that.
  [[nodiscard]] bool is_kept() const { return kept_; }
  [[nodiscard]] std::string keep_option() const {
    return io::concat("--keep-column ", column_ + 1);
  }

  template <class... Parts>
  [[noreturn]] void refuse(Index row, const Parts&... cause) const {
    io::fail(io::at_line(reader_.info().name, reader_.line_of(row)), cause...);
  }

 private:
  const io::MatrixReader& reader_;
  Index column_ = 0;
  bool kept_ = false;
};

/// Numbers a column's labels from 0, as they first appear. Two that differ only in case or in how
/// their letters are stored may be one group or two, so they are refused.
class TextNumbers {
 public:
  Index operator()(std::string text, const std::optional<TextColumn>& column, Index row) {
    const auto [entry, fresh] = numbers_.try_emplace(std::move(text), std::ssize(texts_));
    if (!fresh) return entry->second;
    texts_.push_back(entry->first);
    if (column && !column->is_kept()) {
      const auto [like, alone] = folded_.try_emplace(io::fold_name(entry->first), entry->second);
      if (!alone) {
        column->refuse(row, io::quote(entry->first), " may be another spelling of ",
                       io::quote(texts_[like->second]),
                       "; write them alike or, if they are two groups, give ",
                       column->keep_option());
      }
    }
    return entry->second;
  }

  [[nodiscard]] const std::vector<std::string>& texts() const { return texts_; }

 private:
  std::unordered_map<std::string, Index> numbers_;
  std::unordered_map<std::string, Index> folded_;
  std::vector<std::string> texts_;
};

}  // namespace ksubset::cli
