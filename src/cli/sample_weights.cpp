#include "cli/sample_weights.hpp"

#include <algorithm>
#include <cmath>

#include "cli/console.hpp"
#include "io/fields.hpp"
#include "io/open.hpp"
#include "ksubset/core/out_of_memory.hpp"

namespace ksubset::cli {
namespace {

/// Such as 6, 50 or 0.5, which a few small numbers add up to by chance. 1 and 100 are not, since
/// shares add up to those.
bool is_round(double value) {
  std::string digits = io::shortest(value);
  std::erase_if(digits, [](char c) { return c == '0' || c == '.'; });
  return digits.size() == 1 && digits != "1";
}

/// A sum that does not say so, under a column of text or above it, would take half the weight.
/// "mean" is a common word, so it marks only a last row that is the mean.
class UnlabelledTotal {
 public:
  void add(double weight) {
    if (rows_++ == 0) {
      first_.weight = weight;
      return;
    }
    between_ += last_.weight;
    largest_between_ = std::max(largest_between_, last_.weight);
    last_.weight = weight;
  }

  /// After the weights of a block with so many rows have been added.
  void note_edges(const io::MatrixReader& reader, Index rows) {
    const auto note = [&](Edge& edge, Index row) {
      edge.line = reader.line_of(row);
      edge.says_mean = !io::find_word(reader.text_of(row), "mean average avg").empty();
    };
    if (rows_ == rows) note(first_, 0);
    note(last_, rows - 1);
  }

  /// The row that is to be skipped, or -1.
  [[nodiscard]] Index settle(const io::MatrixInfo& info, Index positive, io::Choice skip) const {
    if (last_.line == 0 || skip == io::Choice::no || positive < 3) return -1;
    const double above = between_ + first_.weight;
    const bool mean =
        last_.says_mean && !first_.says_mean &&
        std::abs(last_.weight * static_cast<double>(rows_ - 1) - above) < 0.02 * above;
    const bool last = mean || is_sum(last_.weight, first_.weight);
    if (!last && !is_sum(first_.weight, last_.weight)) return -1;
    const bool by_chance = last ? !info.has_other_columns && is_round(last_.weight)
                                : !info.has_other_columns || is_round(first_.weight);
    if (!mean && (positive < 4 || (by_chance && rows_ < 8))) return -1;
    if (skip == io::Choice::detect)
      io::fail(io::at_line(info.name, (last ? last_ : first_).line), io::kMayBeTotal);
    return last ? rows_ - 1 : 0;
  }

 private:
  /// The first or the last row. Its line is 0 in a binary file.
  struct Edge {
    double weight = 0;
    Index line = 0;
    bool says_mean = false;
  };

  /// Whether one edge is the sum of the other and all between. Fractions may have been rounded to
  /// be printed, but weights that double from row to row come as near.
  [[nodiscard]] bool is_sum(double edge, double other) const {
    const double sum = between_ + other;
    const double gap = std::abs(edge - sum);
    return gap < 1e-12 * edge || (gap < 2e-3 * edge && sum != std::trunc(sum) &&
                                  2 * std::max(largest_between_, other) != edge);
  }

  Edge first_;
  Edge last_;
  double between_ = 0;
  double largest_between_ = 0;
  Index rows_ = 0;
};

}  // namespace

WeightFile::WeightFile(std::string path, io::ReadOptions options, Index row, bool again)
    : path_(std::move(path)),
      options_(std::move(options)),
      row_(row),
      input_(path_),
      name_(input_.name()),
      again_(again || options_.skip_totals == io::Choice::yes) {
  options_.purpose = row == 0 ? io::Purpose::list : io::Purpose::matrix;
  if (again_) input_.make_seekable();
  // Only its end tells whether a table's first row is its total.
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
  if (!info.doubtful_columns.empty()) throw io::FileError(info.doubtful_columns[0].second);
  if (size_ == 0) io::fail(name_, "holds no weights");
  if (before >= 0 && size_ != before) io::fail(name_, "has changed while it was being read");
  reader_.reset();
}

template <class T>
void WeightFile::scan_as(const std::function<void(const WeightBlock&)>& take) {
  constexpr Index kBlockNumbers = Index{1} << 18;
  const io::MatrixInfo& info = reader_->info();
  const bool column = is_column();
  const bool text = is_table();
  io::ColumnReader* const side = reader_->side_column();
  if (side != nullptr && side->size() != info.rows) {
    io::fail(name_, "has ", info.rows, " weights, but ", side->size(), " names");
  }
  Progress progress;
  UnlabelledTotal total;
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
      const Index line = reader_->line_of(column ? row + i : row);
      io::fail(line > 0 ? io::at_line(name_, line) : name_, "weights[", size_ + i, "] is ",
               io::shortest(weights[i]), ", but weights must be finite and at least 0");
    }
    if (weights.size > 0) take({weights, size_, row, name});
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
      const Index begin = total_row_ == 0 && rows == 0 ? 1 : 0;
      const Index size =
          block.rows - begin - (total_row_ > 0 && total_row_ < rows + block.rows ? 1 : 0);
      if (side != nullptr) cells = side->read(block.rows).subspan(begin);
      hand_on({block.data + begin, size}, begin);
      for (Index row = 0; text && row < block.rows; ++row) total.add(block(row, 0));
      if (text) total.note_edges(*reader_, block.rows);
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
  if (total_row_ >= 0) return;
  total_row_ = total.settle(info, positive_, options_.skip_totals);
  if (total_row_ >= 0) {
    --size_;
    --positive_;
  }
}

}  // namespace ksubset::cli
