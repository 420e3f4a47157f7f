#include "cli/estimate_command.hpp"

#include <tuple>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/sample_report.hpp"
#include "cli/text_column.hpp"
#include "io/json.hpp"
#include "io/open.hpp"
#include "ksubset/sampling/estimate.hpp"

namespace ksubset::cli {
namespace {

/// A sample of whole rows, read back.
class SampleTable {
 public:
  explicit SampleTable(const EstimateArguments& arguments)
      : arguments_(arguments), input_(arguments.sample) {
    input_.make_seekable();
    read_design();
    if (!arguments.column.empty()) top = numbers(arguments.column);
    if (!arguments.per.empty()) bottom = numbers(arguments.per);
  }

  Sample drawn;
  /// Each is empty where it stands for 1 in every row.
  std::vector<double> top;
  std::vector<double> bottom;
  std::vector<Index> group;
  TextNumbers groups;

 private:
  [[nodiscard]] std::unique_ptr<io::MatrixReader> open(const std::string& column,
                                                       io::Choice comma) const {
    io::ReadOptions options = arguments_.reading;
    options.column = column;
    options.decimal_comma = comma;
    options.skip_totals = io::Choice::no;
    return io::open_matrix(input_.again(), arguments_.sample, options);
  }

  /// Calls `take(row, number)` for each row of the reader's blocks.
  template <class Take>
  static void each_row(io::MatrixReader& reader, Take take) {
    Progress progress;
    for (Index done = 0;;) {
      const auto block = std::get<MatrixView<const double>>(reader.read(Index{1} << 16));
      if (block.rows == 0) return;
      for (Index row = 0; row < block.rows; ++row) take(row, block(row, 0));
      progress.update(done += block.rows, reader.progress());
    }
  }

  void read_design() {
    if (input_.again().peek(9) == R"({"index":)") {
      io::fail(input_.name(), "is JSON; draw the sample again as CSV, with the same --seed");
    }
    const auto reader = open("probability", io::Choice::detect);
    const io::MatrixInfo& info = reader->info();
    if (info.field_names.empty()) io::fail(info.name, "is no text table");
    const auto column = [&](const std::string& given, const char* usual) {
      const bool has = std::ranges::count(info.field_names, std::string(usual), io::fold) > 0;
      if (given.empty() && (!has || *usual == '\0')) return std::optional<TextColumn>();
      return std::make_optional<TextColumn>(*reader, given.empty() ? usual : given,
                                            arguments_.reading);
    };
    const auto designs = column("", kDesignColumn);
    const auto sizes = column("", kSizeColumn);
    const auto scales = column("", "scale");
    const auto strata = column(arguments_.strata, kStratumColumn);
    const auto by = column(arguments_.by, "");
    drawn.design = arguments_.design;
    if (info.decimal_comma && comma_ == io::Choice::detect) comma_ = io::Choice::yes;
    if (!designs && !drawn.design) {
      io::fail(info.name,
               "does not say which design drew it, and no formula is right for all; draw ",
               "it with --whole-rows, or give --design");
    }
    TextNumbers labels;
    std::optional<Index> size;
    each_row(*reader, [&](Index row, double probability) {
      if (!(probability > 0 && probability <= 1)) {
        io::fail(io::at_line(info.name, reader->line_of(row)), "the probability is ",
                 io::shortest(probability), ", but must be above 0 and at most 1");
      }
      drawn.probability.push_back(probability);
      if (designs) settle_design(*designs, row);
      if (sizes) size = io::parse_integer(sizes->field(row));
      if (scales) check_scale(*scales, row, probability);
      if (strata) drawn.stratum.push_back(labels(strata->label(row, "stratum"), strata, row));
      group.push_back(groups(by ? name_for_output(io::cell_bytes({by->field(row)})) : "", by, row));
    });
    if (size && *size != std::ssize(group)) {
      io::fail(info.name, "has ", io::counted(std::ssize(group), "row"), ", but ", *size,
               " were drawn; keep each once, and estimate a part with --by");
    }
  }

  /// A spreadsheet saves numbers as it shows them. --no-scale writes 1.
  void check_scale(const TextColumn& scales, Index row, double probability) const {
    const double scale = io::parse_number(scales.field(row)).value_or(1);
    if (with_replacement(drawn.design.value_or(Design::multinomial)) || scale == 1) return;
    if (std::abs(probability * scale - 1) < 1e-4) return;
    scales.refuse(row, "the probability ", io::shortest(probability),
                  " is not 1 / scale; they may ",
                  "have been rounded, so save them with all their digits");
  }

  void settle_design(const TextColumn& designs, Index row) {
    const std::string own = io::fold(designs.required(row, "design"));
    for (const Design design : kDesigns) {
      if (own == name(design) && drawn.design.value_or(design) == design) {
        drawn.design = design;
        return;
      }
    }
    designs.refuse(row, "the design is ", io::quote(own), ", but must be ",
                   drawn.design ? name(*drawn.design) : "one of ksubset sample's");
  }

  [[nodiscard]] std::vector<double> numbers(const std::string& column) const {
    const auto reader = open(column, comma_);
    std::vector<double> values;
    each_row(*reader, [&](Index row, double value) {
      if (!std::isfinite(value)) {
        io::fail(io::at_line(input_.name(), reader->line_of(row)), "column ", io::quote(column),
                 " is ", io::shortest(value), ", but must be finite");
      }
      values.push_back(value);
    });
    if (values.size() != group.size()) {
      io::fail(input_.name(), "has ", group.size(), " probabilities, but ", values.size(),
               " values");
    }
    return values;
  }

  const EstimateArguments& arguments_;
  io::Input input_;
  /// The values have the probabilities' decimal comma.
  io::Choice comma_ = arguments_.reading.decimal_comma;
};

struct GroupEstimate {
  std::string group;
  Index rows;
  Estimate estimate;
};

/// By group: numbers in their order, and then text.
std::vector<GroupEstimate> estimate_groups(const SampleTable& table, bool is_ratio) {
  const Sample& drawn = table.drawn;
  const detail::StratifiedEstimator estimator(
      "estimate", drawn.probability, drawn.stratum,
      detail::variance_method(detail::design_of("estimate", drawn)));
  std::vector<std::vector<Index>> domains(table.groups.texts().size());
  for (const Index item : estimator.items()) domains[table.group[item]].push_back(item);
  const auto top = [&](Index i) { return table.top.empty() ? 1 : table.top[i]; };
  const auto bottom = [&](Index i) { return table.bottom.empty() ? 1 : table.bottom[i]; };
  std::vector<GroupEstimate> found;
  for (const std::vector<Index>& domain : domains) {
    const Estimate own =
        is_ratio ? estimator.ratio(domain, top, bottom) : estimator.total(domain, top);
    found.push_back({table.groups.texts()[found.size()], std::ssize(domain), own});
  }
  std::ranges::sort(found, {}, [](const GroupEstimate& own) {
    const double number = io::parse_number(own.group).value_or(INFINITY);
    return std::tuple<double, const std::string&>(std::isnan(number) ? INFINITY : number,
                                                  own.group);
  });
  return found;
}

/// To seven digits, or all those of a large whole part.
std::string figure(double value) {
  if (std::isnan(value)) return "nan";
  const bool large = std::abs(value) >= 1e6 && std::abs(value) < 1e15;
  return large ? io::with_digits(value, std::chars_format::fixed, 0)
               : io::with_digits(value, std::chars_format::general, 7);
}

std::string estimates_text(const EstimateArguments& arguments, const char* statistic,
                           const std::vector<GroupEstimate>& found) {
  const std::string percent = figure(100 * arguments.level) + '%';
  std::vector<std::vector<std::string>> rows{{io::printable(arguments.by), statistic,
                                              "standard error", percent + " low", percent + " high",
                                              "rows"}};
  for (const auto& [group, count, estimate] : found) {
    const auto [low, high] = estimate.interval(arguments.level);
    std::vector<std::string>& row =
        rows.emplace_back(1, group.empty() ? "(empty)" : io::printable(group));
    for (const double x : {estimate.total, estimate.standard_error(), low, high})
      row.push_back(figure(x));
    row.push_back(io::concat(count));
  }
  if (!arguments.by.empty()) return io::aligned(rows, 1);
  for (std::vector<std::string>& row : rows) row.erase(row.begin());
  return io::aligned(rows, 0);
}

io::Json estimates_json(const EstimateArguments& arguments,
                        const std::vector<GroupEstimate>& found) {
  io::Json::array_t list;
  for (const auto& [group, count, estimate] : found) {
    const auto [low, high] = estimate.interval(arguments.level);
    list.push_back({{"group", arguments.by.empty() ? io::Json() : io::Json(group)},
                    {"estimate", io::json_number(estimate.total)},
                    {"standard_error", io::json_number(estimate.standard_error())},
                    {"low", io::json_number(low)},
                    {"high", io::json_number(high)},
                    {"rows", count}});
  }
  return list;
}

}  // namespace

void run_estimate(const EstimateArguments& arguments) {
  if (!(arguments.level > 0 && arguments.level < 1)) {
    misuse("--level is ", io::shortest(arguments.level), ", but must be between 0 and 1");
  }
  const bool is_ratio = arguments.mean || !arguments.per.empty();
  if (is_ratio && arguments.column.empty()) misuse("--mean and --per need --column");
  const SampleTable table(arguments);
  std::vector<GroupEstimate> found;
  try {
    found = estimate_groups(table, is_ratio);
  } catch (const std::invalid_argument& error) {
    const std::string_view cause = error.what();
    io::fail(input_name(arguments.sample), cause.substr(cause.find(": ") + 2));
  }
  const char* statistic = arguments.mean             ? "mean"
                          : is_ratio                 ? "ratio"
                          : arguments.column.empty() ? "count"
                                                     : "total";
  if (!arguments.json) return print(estimates_text(arguments, statistic, found));
  print(io::write_json({{"statistic", statistic},
                        {"level", arguments.level},
                        {"method", name(found.at(0).estimate.method)},
                        {"estimates", estimates_json(arguments, found)}}) +
        '\n');
}

}  // namespace ksubset::cli
