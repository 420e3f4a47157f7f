#include "cli/sample_report.hpp"

#include <utility>

#include "cli/names.hpp"
#include "io/fields.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"

namespace ksubset::cli {
namespace {

/// The cells of a drawn row that are not skipped, in UTF-8.
std::vector<std::string> cells_of(const RowColumns& columns, std::string_view line) {
  std::vector<std::string> cells;
  io::FieldCursor cursor(line, columns.delimiter);
  for (const bool skipped : columns.skipped) {
    const std::string_view field = cursor.done() ? std::string_view() : cursor.next();
    if (!skipped) cells.push_back(name_for_output(io::cell_bytes({field})));
  }
  return cells;
}

/// A number stays one, though it starts as a formula does.
std::string cell_field(const std::string& cell) {
  const bool is_number = cell.size() > 1 && (cell[0] == '-' || cell[0] == '+') &&
                         (cell.find_first_not_of("0123456789.,", 1) == std::string::npos ||
                          (io::kind_of(cell) & (io::kWhole | io::kFraction)) != 0);
  if (!is_number) return io::csv_text_field(cell);
  return cell.find(',') == std::string::npos ? cell : io::concat('"', cell, '"');
}

std::vector<std::string> header_of(const DrawnSample& sample) {
  if (!sample.columns) {
    std::vector<std::string> names{"index", "probability", "scale"};
    if (sample.named) names.emplace_back("name");
    return names;
  }
  std::vector<std::string> names;
  for (const std::string& own : sample.columns->names) names.push_back(cell_field(own));
  names.insert(names.end(), {"probability", "scale", kIndexColumn, kSizeColumn, kDesignColumn});
  if (!sample.labels.empty()) names.emplace_back(kStratumColumn);
  return names;
}

std::vector<std::string> fields_of(const DrawnSample& sample, std::size_t i) {
  const std::string index = io::concat(sample.index[i]);
  const std::string probability = io::shortest(sample.probability[i]);
  const std::string scale = io::shortest(sample.scale[i]);
  if (!sample.columns) {
    std::vector<std::string> fields{index, probability, scale};
    if (sample.named) fields.push_back(io::csv_text_field(name_for_output(sample.texts[i])));
    return fields;
  }
  std::vector<std::string> fields = cells_of(*sample.columns, sample.texts[i]);
  for (std::string number : {probability, scale}) {
    if (sample.columns->decimal_comma) std::ranges::replace(number, '.', ',');
    fields.push_back(std::move(number));
  }
  for (std::string& field : fields) field = cell_field(field);
  fields.insert(fields.end(),
                {index, io::concat(sample.index.size()), name(sample.options.design)});
  if (!sample.labels.empty()) fields.push_back(io::concat(sample.stratum[i]));
  return fields;
}

}  // namespace

RowColumns::RowColumns(const io::MatrixInfo& info, const io::ReadOptions& options)
    : delimiter(info.delimiter),
      decimal_comma(info.decimal_comma),
      skipped(info.field_names.size()) {
  for (const std::string& own : options.skip_columns) {
    skipped[io::find_column(info.name, info.field_names, own)] = true;
  }
  for (std::size_t i = 0; i < skipped.size(); ++i) {
    if (skipped[i]) continue;
    const std::string& own = info.field_names[i];
    if (io::is_one_of(io::fold(own),
                      io::concat("probability scale ", kIndexColumn, ' ', kSizeColumn, ' ',
                                 kDesignColumn, ' ', kStratumColumn))) {
      io::fail(info.name, "has a column ", io::quote(own),
               ", as the sample will; rename it, or give ", "--skip-column ", i + 1);
    }
    names.push_back(info.column_names.empty() ? io::concat("column_", i + 1)
                                              : name_for_output(own));
  }
}

void write_sample_table(io::OutputFile& file, const DrawnSample& sample, char delimiter) {
  if (delimiter == ',' && sample.columns && sample.columns->delimiter == ';') delimiter = ';';
  std::string text;
  const auto put_line = [&](const std::vector<std::string>& fields) {
    for (const std::string& field : fields) text.append(field).push_back(delimiter);
    text.back() = '\n';
    if (std::ssize(text) > io::kMiB) file.append(std::exchange(text, {}));
  };
  put_line(header_of(sample));
  for (std::size_t i = 0; i < sample.index.size(); ++i) put_line(fields_of(sample, i));
  file.append(text);
}

void write_sample_json(io::OutputFile& file, const DrawnSample& sample) {
  io::Json::object_t object;
  object.reserve(12);  // To grow, it would copy the lists.
  const auto put_list = [&](const char* key, const auto& values, auto spell) {
    io::Json::array_t list;
    list.reserve(values.size());
    for (const auto& value : values) list.emplace_back(spell(value));
    object[key] = std::move(list);
  };
  put_list("index", sample.index, std::identity());
  put_list("probability", sample.probability, io::json_number);
  put_list("scale", sample.scale, io::json_number);
  if (const auto& columns = sample.columns) {
    object["columns"] = columns->names;
    put_list("rows", sample.texts,
             [&](const std::string& line) { return cells_of(*columns, line); });
  } else if (sample.named) {
    put_list("name", sample.texts, name_for_output);
  }
  if (!sample.labels.empty()) {
    put_list("stratum", sample.stratum, [&](Index h) { return name_for_output(sample.labels[h]); });
  }
  object["seed"] = sample.seed;
  object["design"] = name(sample.options.design);
  object["k"] = sample.options.k;
  object["items"] = sample.items;
  object["epsilon"] = sample.options.epsilon;
  file.append(io::write_json(std::move(object)));
  file.append("\n");
}

}  // namespace ksubset::cli
