#include "cli/sample_weights.hpp"

#include <algorithm>
#include <cmath>

#include "cli/console.hpp"
#include "io/fields.hpp"
#include "io/open.hpp"
#include "ksubset/core/out_of_memory.hpp"

namespace ksubset::cli {

WeightFile::WeightFile(std::string path, io::ReadOptions options, Index row, bool again)
    : path_(std::move(path)),
      options_(std::move(options)),
      row_(row),
      input_(path_),
      name_(input_.name()),
      again_(again || options_.skip_totals == io::Choice::yes) {
  options_.purpose = row == 0 ? io::Purpose::list : io::Purpose::matrix;
  if (again_) input_.make_seekable();
  // Only its end tells whether a table's first or last row adds up the others.
  if (options_.skip_totals == io::Choice::yes && is_table()) scan([](const WeightBlock&) {});
}

const io::MatrixReader& WeightFile::reader() {
  if (!reader_) {
    reader_ = detail::allocating_for(
        [&] { return "the first rows of " + name_; },
        [&] {
          return io::open_matrix(again_ ? input_.again() : std::move(input_), path_, options_);
        });
  }
  return *reader_;
}

void WeightFile::scan(const std::function<void(const WeightBlock&)>& take) {
  const io::MatrixInfo& info = reader().info();
  if (!is_column() && reader_->side_column() != nullptr) {
    io::fail(name_, "has ", info.cols, " columns of numbers; pick the weights with --column");
  }
  const Index before = size_;
  info.is_double ? scan_as<double>(take) : scan_as<float>(take);
  if (!reader_->header_doubt.empty()) throw io::FileError(reader_->header_doubt);
  if (!info.doubtful_columns.empty()) throw io::FileError(info.doubtful_columns.begin()->second);
  if (size_ == 0) io::fail(name_, "holds no weights");
  if (before >= 0 && size_ != before) io::fail(name_, "has changed while it was being read");
  if (options_.total_line == 0 && info.total_line > 0) {
    options_.total_line = info.total_line;
    --size_;
    --positive_;
  }
  reader_.reset();
}

template <class T>
void WeightFile::scan_as(const std::function<void(const WeightBlock&)>& take) {
  constexpr Index kBlockNumbers = Index{1} << 18;
  const io::MatrixInfo& info = reader_->info();
  const bool column = is_column();
  io::ColumnReader* const side = reader_->side_column();
  if (side != nullptr && side->size() != info.rows) {
    io::fail(name_, "has ", info.rows, " weights, but ", side->size(), " names");
  }
  Progress progress;
  size_ = positive_ = 0;
  std::span<const io::Cell> cells;
  std::function<std::string(Index)> name;
  if (side != nullptr) name = [&](Index i) { return io::cell_bytes(cells[i]); };
  if (!column && !info.column_names.empty()) name = [&](Index i) { return info.column_names[i]; };
  const auto hand_on = [&](VectorView<const T> weights, Index row) {
    Index positive = 0;
    for (Index i = 0; i < weights.size; ++i) {
      positive += weights[i] > 0 ? 1 : 0;
      if (weights[i] >= 0 && std::isfinite(weights[i])) continue;
      const Index line = reader_->line_of(column ? i : row);
      io::fail(line > 0 ? io::at_line(name_, line) : name_, "weights[", size_ + i, "] is ",
               io::shortest(weights[i]), ", but weights must be finite and at least 0");
    }
    if (weights.size > 0) take({weights, size_, name});
    size_ += weights.size;
    positive_ += positive;
  };

  Index rows = 0;
  for (;;) {
    progress.update(rows, reader_->progress());
    const auto block =
        std::get<MatrixView<const T>>(reader_->read(std::max<Index>(1, kBlockNumbers / info.cols)));
    if (block.rows == 0) break;
    if (column) {
      if (side != nullptr) cells = side->read(block.rows);
      hand_on({block.data, block.rows}, 0);
    } else if (row_ == 0 && rows + block.rows > 1) {
      io::fail(name_, "has several rows and ", info.cols,
               " columns of numbers; pick the weights with --row or --column, by position from 1");
    } else if (const Index row = std::max<Index>(row_, 1) - 1 - rows;
               row >= 0 && row < block.rows) {
      hand_on(block.row(row), row);
    }
    rows += block.rows;
  }
  if (rows < row_) io::fail(name_, "has ", io::counted(rows, "row"), ", so no row ", row_);
}

}  // namespace ksubset::cli
