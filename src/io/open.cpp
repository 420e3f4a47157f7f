#include "io/open.hpp"

#include <algorithm>
#include <array>

#include "io/array_reader.hpp"
#include "io/fields.hpp"
#include "io/npy.hpp"
#include "io/one_column.hpp"
#include "io/safetensors.hpp"
#include "io/table_reader.hpp"

namespace ksubset::io {
namespace {

using namespace std::string_view_literals;

enum class Format : std::uint8_t { npy, safetensors, text };

/// Files that people are likely to try, and what to do instead.
void refuse_other_formats(const std::string& file, std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kOthers = {{
      {"\x1f\x8b", "is compressed with gzip; pipe it through zcat and give - as the file"},
      {"\x28\xb5\x2f\xfd",
       "is compressed with zstd; pipe it through zstdcat and give - as the file"},
      {"\3757zXZ", "is compressed with xz; pipe it through xzcat and give - as the file"},
      {"PK\3\4", "is a zip archive (.npz, .pt, .xlsx); save it as .npy, safetensors or CSV"},
      {"\xd0\xcf\x11\xe0", "is an Excel workbook; save the sheet as CSV"},
      {"\x89HDF", "is an HDF5 file; save the array as .npy"},
      {"PAR1\x15", "is a Parquet file; save the table as CSV, or sample it with ksubset.dask"},
      {"\x80\x04\x95", "is a Python pickle, which is never loaded; save the array as .npy"},
      {"\xff\xfe\0\0"sv, "is UTF-32 text; save it as UTF-8"},
      {"version https://git-lfs", "is a Git LFS pointer, not the data; run git lfs pull"},
  }};
  for (const auto& [magic, cause] : kOthers) {
    if (start.starts_with(magic)) fail(file, cause);
  }
}

Format detect_format(Input& input, const std::string& path) {
  const std::string_view start = input.peek(256);
  if (start.empty()) fail(input.name(), "is empty");
  if (kNpyMagic.starts_with(start.substr(0, kNpyMagic.size()))) return Format::npy;
  // A header's length has zeros for its upper bytes, and the header is a JSON object.
  if (start.size() > 8 && start.substr(5, 4) == "\0\0\0{"sv) return Format::safetensors;
  refuse_other_formats(input.name(), start);
  if (has_extension(path, ".npy")) return Format::npy;
  if (has_extension(path, ".safetensors")) return Format::safetensors;
  return Format::text;
}

const Tensor* find_tensor(const std::vector<Tensor>& tensors, const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  return found == tensors.end() ? nullptr : &*found;
}

bool holds_ids(const Tensor& tensor, const ReadOptions& options) {
  const bool integers = tensor.dtype_name.starts_with('I') || tensor.dtype_name.starts_with('U');
  return std::ranges::count(options.id_columns, tensor.name) > 0 ||
         (tensor.array.dtype != nullptr && integers && is_id_name(tensor.name));
}

/// With no `name`: the one with a usual name, or else the only one besides ids and the side column.
const Tensor& pick_tensor(const std::string& file, const std::vector<Tensor>& tensors,
                          const std::string& name, const ReadOptions& options) {
  if (tensors.empty()) fail(file, "holds no tensors");
  std::vector<std::string> names;
  std::vector<const Tensor*> found;
  std::vector<const Tensor*> usual;
  for (const Tensor& tensor : tensors) {
    names.push_back(tensor.name);
    if (!options.side_column.empty() && tensor.name == options.side_column) continue;
    if (tensors.size() == 1 || !holds_ids(tensor, options)) found.push_back(&tensor);
    if (is_one_of(tensor.name, options.usual_names())) usual.push_back(&tensor);
  }
  if (!usual.empty()) found = usual;
  if (!name.empty()) found = {find_tensor(tensors, name)};
  if (found.size() != 1) {
    fail(file, "holds ", counted(std::ssize(names), "tensor"), "; pick one with ",
         options.purpose == Purpose::labels ? "--labels-name" : "--tensor", ": ",
         quote_list(names));
  }
  if (found[0] == nullptr)
    fail(file, "has no tensor ", quote(name), "; it has ", quote_list(names));
  if (found[0]->array.dtype == nullptr) {
    fail(file, "tensor ", quote(found[0]->name), " has the unsupported dtype ",
         quote(found[0]->dtype_name));
  }
  return *found[0];
}

Index elements_in(const Tensor& tensor) { return tensor.bytes / tensor.array.dtype->bytes; }

/// The tensors besides `main` that have an id for each of its `rows`.
std::vector<IdColumn> id_tensors(const std::shared_ptr<Input>& input,
                                 const std::vector<Tensor>& tensors, const Tensor& main, Index rows,
                                 const ReadOptions& options) {
  std::vector<IdColumn> ids;
  const auto add = [&](const Tensor& tensor, IdColumn::Kind kind) {
    input->make_seekable();
    IdColumn& id = ids.emplace_back(IdColumn{tensor.name, kind, {}, {}});
    id.open = [input, array = tensor.array] { return read_array_column(input, array); };
    const auto start = id.open();
    for (const Cell& cell : start->read(kSampleRecords)) id.first.push_back(id_key(cell));
  };
  for (const std::string& name : options.id_columns) {
    const Tensor& tensor = pick_tensor(input->name(), tensors, name, options);
    if (elements_in(tensor) != rows) {
      fail(input->name(), "has ", counted(rows, "row"), ", but ",
           counted(elements_in(tensor), "id"), " in ", quote(name));
    }
    add(tensor, IdColumn::Kind::chosen);
  }
  if (!ids.empty()) return ids;
  for (const Tensor& tensor : tensors) {
    if (&tensor != &main && holds_ids(tensor, options) && elements_in(tensor) == rows) {
      add(tensor, IdColumn::Kind::id);
    }
  }
  return ids;
}

/// A list is read as one column, since rows have no limit.
ArrayHeader shaped_for(const ReadOptions& options, ArrayHeader array) {
  if (options.purpose != Purpose::list || !options.column.empty()) return array;
  std::vector<Index> long_axes = array.shape;
  std::erase(long_axes, 1);
  if (long_axes.size() <= 1) array.shape = {long_axes.empty() ? 1 : long_axes[0], 1};
  return array;
}

std::unique_ptr<MatrixReader> read_matrix_of(std::shared_ptr<Input> input, ArrayHeader array,
                                             std::unique_ptr<ColumnReader> side,
                                             const ReadOptions& options) {
  auto matrix = read_array_matrix(std::move(input), shaped_for(options, std::move(array)),
                                  std::move(side), options.executor);
  if (options.column.empty()) return matrix;
  return one_column_of(std::move(matrix), options.column);
}

std::unique_ptr<MatrixReader> read_tensor_matrix(const std::shared_ptr<Input>& input,
                                                 ReadOptions options) {
  const std::vector<Tensor> tensors = read_safetensors_header(*input);
  // A list's column may be a tensor, as a side column is.
  if (options.tensor.empty() &&
      (find_tensor(tensors, options.column) != nullptr || !parse_integer(options.column))) {
    options.tensor = std::exchange(options.column, {});
  }
  std::unique_ptr<ColumnReader> side;
  if (!options.side_column.empty()) {
    input->make_seekable();
    side = read_array_column(
        input, pick_tensor(input->name(), tensors, options.side_column, options).array);
  }
  const Tensor& main = pick_tensor(input->name(), tensors, options.tensor, options);
  std::vector<IdColumn> ids;
  if (!side && options.purpose == Purpose::matrix && elements_in(main) > 0 &&
      !main.array.shape.empty()) {
    ids = id_tensors(input, tensors, main, elements_in(main) / main.array.shape.back(), options);
  }
  auto matrix = read_matrix_of(input, main.array, std::move(side), options);
  matrix->id_columns = std::move(ids);
  return matrix;
}

void refuse_npy_columns(const std::string& file, const std::string& name,
                        const ReadOptions& options) {
  if (name.empty() && options.id_columns.empty()) return;
  fail(file, "is a .npy file, so it has no column ",
       quote(name.empty() ? options.id_columns[0] : name));
}

}  // namespace

std::unique_ptr<MatrixReader> open_matrix(const std::string& path, const ReadOptions& options) {
  return open_matrix(Input(path), path, options);
}

std::unique_ptr<MatrixReader> open_matrix(Input opened, const std::string& path,
                                          const ReadOptions& options) {
  const auto input = std::make_shared<Input>(std::move(opened));
  const Format format = detect_format(*input, path);
  const std::string& file = input->name();
  if (format != Format::safetensors && !options.tensor.empty()) {
    fail(file, "is not a safetensors file, so it has no tensor ", quote(options.tensor));
  }
  if (format == Format::text) return std::make_unique<TableReader>(std::move(*input), options);
  if (!options.skip_columns.empty() || options.skip_lines != 0) {
    fail(file, "is not a text file, so its lines and columns cannot be skipped");
  }
  if (format == Format::safetensors) return read_tensor_matrix(input, options);
  refuse_npy_columns(file, options.side_column, options);
  return read_matrix_of(input, read_npy_header(*input), nullptr, options);
}

std::unique_ptr<ColumnReader> open_labels(const std::string& path, const ReadOptions& options) {
  const auto input = std::make_shared<Input>(path);
  const Format format = detect_format(*input, path);
  if (format == Format::text) return std::make_unique<TableLabels>(std::move(*input), options);
  if (format == Format::npy) {
    refuse_npy_columns(input->name(), options.column, options);
    return read_array_column(input, read_npy_header(*input));
  }
  const std::vector<Tensor> tensors = read_safetensors_header(*input);
  const Tensor& main = pick_tensor(input->name(), tensors, options.column, options);
  std::vector<IdColumn> ids = id_tensors(input, tensors, main, elements_in(main), options);
  auto labels = read_array_column(input, main.array);
  labels->id_columns = std::move(ids);
  return labels;
}

}  // namespace ksubset::io
