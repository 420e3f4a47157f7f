#include "cli/sample_weights.hpp"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "cli/console.hpp"
#include "cli/sample_totals.hpp"
#include "io/fields.hpp"
#include "io/open.hpp"

namespace ksubset::cli {
namespace {

template <class T>
class WeightCollector {
 public:
  WeightCollector(io::MatrixReader& reader, const io::Notify& notify, WeightList& list,
                  std::vector<T>& weights)
      : reader_(reader), info_(reader.info()), notify_(notify), list_(list), weights_(weights) {}

  void read_column() {
    io::ColumnReader* names = reader_.side_column();
    if (names != nullptr && names->size() != info_.rows) {
      io::fail(info_.name, "has ", info_.rows, " weights, but ", names->size(), " names");
    }
    // Not all that a header claims, since a pipe has yet to show that it holds so much.
    constexpr Index kMostReserved = Index{1} << 26;
    weights_.reserve(std::clamp<Index>(info_.rows, 0, kMostReserved));
    for (MatrixView<const T> block = next(); block.rows > 0; block = next()) {
      for (Index row = 0; row < block.rows; ++row) {
        const io::Cell source = reader_.source_of(row);
        const Index line = source.line;
        // A table of one column spells a missing value as a blank line.
        if (!weights_.empty() && line > last_line_ + 1 && gap_line_ == 0) gap_line_ = line;
        last_says_total_ = line > 0 && says_total(source.field);
        if (last_says_total_ && total_rows_++ == 0) first_total_line_ = line;
        add(block(row, 0), line);
      }
      if (names == nullptr) continue;
      for (const io::Cell& cell : names->read(block.rows)) list_.names.push_back(name_in(cell));
    }
    if (gap_line_ > 0) {
      notify_(io::at_line(info_.name, gap_line_) +
              ": from here on, indices count rows and not lines; blank lines and comments are no "
              "items");
    }
    // Only text has totals, and it is read as double.
    if constexpr (std::is_same_v<T, double>) {
      if (last_line_ > 0) look_for_totals();
    }
  }

  /// `wanted` is from 1, or 0 if there must be only one row.
  void read_row(Index wanted) {
    Index rows = 0;
    for (MatrixView<const T> block = next(); block.rows > 0; block = next()) {
      if (wanted == 0 && rows + block.rows > 1) refuse_matrix();
      if (const Index row = std::max<Index>(wanted, 1) - 1 - rows; row >= 0 && row < block.rows) {
        for (Index col = 0; col < block.cols; ++col)
          add(block(row, col), reader_.source_of(row).line);
      }
      rows += block.rows;
    }
    if (rows < wanted)
      io::fail(info_.name, "has ", io::counted(rows, "row"), ", so no row ", wanted);
    list_.names = info_.column_names;
  }

 private:
  MatrixView<const T> next() {
    constexpr Index kBlockNumbers = Index{1} << 18;
    progress_.update(std::ssize(weights_), reader_.progress());
    return std::get<MatrixView<const T>>(
        reader_.read(std::max<Index>(1, kBlockNumbers / info_.cols)));
  }

  void add(T weight, Index line) {
    if (!(weight >= 0 && std::isfinite(weight))) {
      io::fail(line > 0 ? io::at_line(info_.name, line) : info_.name, "weights[", weights_.size(),
               "] is ", io::shortest(weight), ", but weights must be finite and at least 0");
    }
    list_.positive += weight > 0 ? 1 : 0;
    weights_.push_back(weight);
    last_line_ = line;
  }

  static std::string name_in(const io::Cell& cell) {
    if (cell.line > 0) return io::field_text(cell.field);
    const bool whole = std::abs(cell.number) < 0x1p63 && cell.number == std::trunc(cell.number);
    return whole ? std::to_string(static_cast<Index>(cell.number)) : io::shortest(cell.number);
  }

  /// A spreadsheet's sum under the column would take half of all the weight.
  void look_for_totals() {
    constexpr Index kFewestUnlabelled = 4;
    const std::string where = io::at_line(info_.name, last_line_);
    const bool adds_up = last_is_sum(weights_);
    // A word that every row has marks none of them.
    if (adds_up && last_says_total_ && total_rows_ < std::ssize(weights_)) {
      notify_(where + ": left out, as it is the total of the other rows");
      list_.positive -= weights_.back() > 0 ? 1 : 0;
      weights_.pop_back();
      if (!list_.names.empty()) list_.names.pop_back();
      --total_rows_;
    } else if (adds_up && std::ssize(weights_) >= kFewestUnlabelled) {
      notify_(where +
              ": taken for an item, but its weight is the sum of the others; if it is a total, "
              "remove it");
    }
    if (total_rows_ == 0) return;
    notify_(io::concat(io::at_line(info_.name, first_total_line_),
                       ": taken for an item, but is labelled as a total",
                       total_rows_ > 1 ? ", like " + io::counted(total_rows_ - 1, "later row") : "",
                       "; if it is one, remove it"));
  }

  [[noreturn]] void refuse_matrix() const {
    const bool named = !info_.column_names.empty();
    const bool could_be_decimals = info_.shape.empty() && info_.cols == 2 && !named;
    io::fail(info_.name, "has several rows and ", info_.cols,
             " columns of numbers; pick the weights with --row or --column",
             named ? ": " + io::quote_list(info_.column_names) : ", by position from 1",
             could_be_decimals ? ", or if 1,5 is one number give --decimal comma" : "");
  }

  io::MatrixReader& reader_;
  const io::MatrixInfo& info_;
  const io::Notify& notify_;
  WeightList& list_;
  std::vector<T>& weights_;
  Progress progress_;
  Index last_line_ = 0;
  bool last_says_total_ = false;
  Index total_rows_ = 0;
  Index first_total_line_ = 0;
  Index gap_line_ = 0;
};

}  // namespace

WeightList read_weight_list(const std::string& path, io::MatrixOptions options, Index row) {
  options.is_list = row == 0;
  if (options.is_list) options.usual_names = {"weight", "weights"};
  const auto reader = io::open_matrix(path, options);
  const io::MatrixInfo& info = reader->info();
  const bool is_column = options.is_list && info.cols == 1;
  if (!is_column && reader->side_column() != nullptr) {
    io::fail(info.name, "has ", info.cols, " columns of numbers; pick the weights with --column");
  }

  WeightList list;
  list.file = info.name;
  const auto collect = [&]<class T>(std::vector<T>& weights) {
    WeightCollector<T> collector(*reader, options.notify, list, weights);
    is_column ? collector.read_column() : collector.read_row(row);
  };
  info.is_double ? collect(list.doubles) : collect(list.floats);
  if (list.size() == 0) io::fail(info.name, "holds no weights");
  return list;
}

}  // namespace ksubset::cli
