#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "io/reader.hpp"

namespace ksubset::cli {

/// How a file numbers its classes, and the number that leaves a row out.
struct LabelNumbers {
  Index first;
  Index ignored;

  /// What stands for `ignored` among class indices.
  [[nodiscard]] Index ignored_class() const { return ignored >= 0 ? ignored - first : ignored; }
};

/// Turns labels as files give them into class indices. A label is a name from the scores' header
/// or its number. Where the header itself holds integers, a number could be mistaken for a
/// name, and so only names count.
class ClassLookup {
 public:
  /// `scores` must outlive it.
  ClassLookup(const io::MatrixInfo& scores, LabelNumbers numbers);

  [[nodiscard]] bool is_name(std::string_view field) const;
  /// Whether a label so far has called this class by its name.
  [[nodiscard]] bool was_named(Index index) const { return named_[index]; }
  [[nodiscard]] bool any_named() const { return std::ranges::count(named_, true) > 0; }
  /// A class, or the ignored one. `row` counts from 0; it and `file` are for errors.
  [[nodiscard]] Index resolve(const io::Cell& cell, const std::string& file, Index row);

 private:
  static constexpr Index kAmbiguous = -1;

  [[nodiscard]] std::optional<Index> find_name(const io::Cell& cell) const;

  const io::MatrixInfo& scores_;
  LabelNumbers numbers_;
  /// Also remembers the spellings that `folded_` has found, since folding is slow.
  std::unordered_map<std::string, Index> exact_;
  std::unordered_map<std::string, Index> folded_;
  std::vector<bool> named_;
  bool names_only_ = false;
};

/// Gives each row of scores its label.
class LabelSource {
 public:
  virtual ~LabelSource() = default;

  /// For the block of scores that has just been read.
  virtual void read(std::span<Index> target) = 0;
  /// To be called when the scores have ended. Refuses labels that are left over.
  virtual void finish() = 0;
};

/// Pairs labels with rows by position.
class LabelStream final : public LabelSource {
 public:
  LabelStream(io::ColumnReader& column, ClassLookup& classes, const io::MatrixReader& scores);

  void read(std::span<Index> target) override;
  void finish() override;

 private:
  [[noreturn]] void mismatch(Index labels, const std::string& rows) const;

  io::ColumnReader& column_;
  ClassLookup& classes_;
  const io::MatrixInfo& scores_;
  /// What either file says about a first line that may be a header.
  std::string doubts_;
  Index done_ = 0;
  Index first_line_ = 0;
};

/// For a message: a text file's line, or the element at `row` of a binary file.
std::string place_of(const std::string& file, Index line, Index row);

}  // namespace ksubset::cli
