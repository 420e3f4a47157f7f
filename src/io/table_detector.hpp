#pragma once

#include "io/table_layout.hpp"
#include "io/table_line.hpp"

namespace ksubset::io::detection {

/// Does the work of `detect_layout`.
class Detector {
 public:
  Detector(const std::string& file, std::span<const Record> sample, const MatrixOptions& options);
  TableLayout detect() &&;

 private:
  // What the rows hold, and the decimal mark: table_layout.cpp

  [[nodiscard]] std::span<const Line> rows() const;
  [[nodiscard]] Index count_in_column(Index column, Kind kind) const;
  [[nodiscard]] bool has_fractions_from(Index line) const;
  [[nodiscard]] std::vector<double> whole_numbers_in(Index column) const;
  [[nodiscard]] bool mostly_fractional_from(Index line) const;
  static bool could_group_thousands(std::string_view text, char mark = ',');
  void choose_decimal_mark();

  // Where the rows start, and the header: table_header.cpp

  [[nodiscard]] bool looks_like_row(Index index) const;
  [[nodiscard]] static bool numbers_the_columns(const Line& line);
  [[nodiscard]] static bool lists_ids(const Line& line);
  [[nodiscard]] Index line_with_name(const std::string& name) const;
  [[nodiscard]] Index named_header() const;
  [[nodiscard]] bool is_pandas_header(Index index) const;
  [[nodiscard]] bool is_damaged_row(Index index) const;
  void note_doubtful_start() const;
  void find_header();
  void note_passed_numbers() const;
  [[nodiscard]] bool lacks_index_name(const Line& header) const;
  [[nodiscard]] bool fits_as_header(const Line& line) const;
  void take_header(Index index);

  // Which columns are numbers of the matrix: table_roles.cpp

  /// What a column is judged against.
  struct Surroundings {
    Index row_width = 0;
    /// The columns before the first that has a name, if there is a header.
    Index unnamed = 0;
    /// Some number is written as a fraction, if only as 3.0.
    bool any_fractions = false;
    /// Most rows hold a number that is not whole.
    bool fractional = false;
    /// No class has come yet.
    bool leading = true;
  };
  [[nodiscard]] std::string_view why_not_a_class(Index column, const std::string& name,
                                                 const Surroundings& around) const;
  [[nodiscard]] Role guess_role(Index column, const Surroundings& around,
                                std::string& reason) const;
  void note_whole_classes(std::span<const Index> columns) const;
  void assign_roles();

  // The rules for a list, which is one column among others: table_list.cpp

  [[nodiscard]] bool is_one_column(std::span<const Record> sample) const;
  [[nodiscard]] static bool could_be_cut_number(const Line& row, Index column);
  void check_unnamed_fields() const;
  void refuse_formatted_column(Index column) const;
  void note_list_column(Index picked, const std::vector<bool>& settled, std::string_view why) const;
  void note_possible_header(Index column) const;
  [[nodiscard]] std::vector<Index> list_candidates(const std::vector<bool>& settled,
                                                   Index unnamed) const;
  [[nodiscard]] std::vector<Index> list_columns(const std::string& where,
                                                const std::vector<bool>& settled,
                                                Index unnamed) const;
  void keep_only(const std::string& where, const std::vector<Index>& columns);
  void refuse_grouped_counts() const;

  const std::string& file_;
  const MatrixOptions& options_;
  std::vector<Line> lines_;
  TableLayout layout_;
  bool has_short_header_ = false;
};

}  // namespace ksubset::io::detection
