#pragma once

#include <functional>
#include <string>

#include "io/input.hpp"
#include "io/reader.hpp"
#include "ksubset/core/rows.hpp"

namespace ksubset::cli {

/// Neighbouring items, each with a finite weight of at least 0.
struct WeightBlock {
  /// Of the file's type, so that a sample is the one that NumPy would get.
  InputRows weights;
  Index first_item;
  /// Of the block's i-th item, not yet decoded. It is empty if items have no names.
  const std::function<std::string(Index)>& name;
};

/// The one row or column of a file or, if `row` is above 0, that row. It is read in blocks, as
/// often as need be. Faults are io::FileError.
class WeightFile {
 public:
  /// With `again`, a pipe is copied to a temporary file, so that it can be read more than once.
  WeightFile(std::string path, io::ReadOptions options, Index row, bool again);

  /// That of the next or the present scan.
  [[nodiscard]] const io::MatrixReader& reader();
  [[nodiscard]] const io::ReadOptions& options() const { return options_; }
  /// What messages call it.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Whether each item is a line of text.
  [[nodiscard]] bool is_table() { return is_column() && !reader().info().field_names.empty(); }

  void scan(const std::function<void(const WeightBlock&)>& take);

  /// After a scan: the count of items, and of positive weights.
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index positive() const { return positive_; }

 private:
  [[nodiscard]] bool is_column() { return row_ == 0 && reader().info().cols == 1; }
  template <class T>
  void scan_as(const std::function<void(const WeightBlock&)>& take);

  std::string path_;
  io::ReadOptions options_;
  Index row_;
  io::Input input_;
  std::string name_;
  bool again_;
  std::unique_ptr<io::MatrixReader> reader_;
  Index size_ = -1;
  Index positive_ = 0;
};

}  // namespace ksubset::cli
