#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "io/reader.hpp"

namespace ksubset::cli {

/// Turns labels as files give them into class indices. A label is a name from the scores' header
/// or an index from 0. Where the header itself holds integers, an index could be mistaken for a
/// name, and so only names count.
class ClassLookup {
 public:
  /// `scores` must outlive it.
  ClassLookup(const io::MatrixInfo& scores, Index ignore_index);

  /// Whether `text` is a number or names a class.
  [[nodiscard]] bool could_be_label(const std::string& text) const;
  /// A class or the ignore_index. `row` counts from 0; it and `file` are for errors.
  [[nodiscard]] Index resolve(const io::Cell& cell, const std::string& file, Index row) const;

 private:
  static constexpr Index kAmbiguous = -1;

  [[nodiscard]] std::optional<Index> find_name(const std::string& text) const;

  const io::MatrixInfo& scores_;
  Index ignore_index_;
  std::unordered_map<std::string, Index> exact_;
  std::unordered_map<std::string, Index> folded_;
  bool names_only_ = false;
};

/// Reads one label for each row of scores, and sees that both end together.
class LabelStream {
 public:
  LabelStream(io::ColumnReader& column, const ClassLookup& classes, const io::MatrixInfo& scores);

  void read(std::span<Index> target);
  /// To be called when the scores have ended.
  void finish();

 private:
  [[noreturn]] void mismatch(Index labels, const std::string& rows) const;

  io::ColumnReader& column_;
  const ClassLookup& classes_;
  const io::MatrixInfo& scores_;
  Index done_ = 0;
  Index first_line_ = 0;
};

}  // namespace ksubset::cli
