#include "io/open.hpp"

#include <algorithm>
#include <array>

#include "io/array_reader.hpp"
#include "io/fields.hpp"
#include "io/npy.hpp"
#include "io/one_column.hpp"
#include "io/safetensors.hpp"
#include "io/table_reader.hpp"
#include "io/text_column.hpp"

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
      {"PAR1\x15", "is a Parquet file; save the table as CSV"},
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

/// With no `name`, the only tensor there is besides the one called `besides`.
ArrayHeader pick_tensor(const std::string& file, const std::vector<Tensor>& tensors,
                        const std::string& name, std::string_view option,
                        const std::string& besides = {}) {
  if (tensors.empty()) fail(file, "holds no tensors");
  std::vector<const Tensor*> found;
  for (const Tensor& tensor : tensors) {
    if (name.empty() ? besides.empty() || tensor.name != besides : tensor.name == name) {
      found.push_back(&tensor);
    }
  }
  if (found.size() != 1) {
    std::vector<std::string> names;
    names.reserve(tensors.size());
    for (const Tensor& tensor : tensors) names.push_back(tensor.name);
    if (!name.empty()) fail(file, "has no tensor ", quote(name), "; it has ", quote_list(names));
    if (found.empty()) fail(file, "holds no tensor besides ", quote(besides));
    fail(file, "holds ", names.size(), " tensors; pick one with ", option, ": ", quote_list(names));
  }
  if (found[0]->array.dtype == nullptr) {
    fail(file, "tensor ", quote(found[0]->name), " has the unsupported dtype ",
         quote(found[0]->dtype_name));
  }
  return found[0]->array;
}

/// A list is read as one column, since rows have no limit.
ArrayHeader shaped_for(const MatrixOptions& options, ArrayHeader array) {
  if (!options.is_list || !options.list_column.empty()) return array;
  std::vector<Index> long_axes = array.shape;
  std::erase(long_axes, 1);
  if (long_axes.size() <= 1) array.shape = {long_axes.empty() ? 1 : long_axes[0], 1};
  return array;
}

/// A list's column may be a tensor, as a side column is.
void take_column_for_tensor(const std::vector<Tensor>& tensors, MatrixOptions& options) {
  if (!options.is_list || !options.tensor.empty()) return;
  const std::string& column = options.list_column;
  const auto found = std::find_if(tensors.begin(), tensors.end(), [&](const Tensor& tensor) {
    return column.empty()
               ? std::count(options.usual_names.begin(), options.usual_names.end(), tensor.name) > 0
               : tensor.name == column;
  });
  if (found == tensors.end() && (column.empty() || parse_integer(column))) return;
  options.tensor = column.empty() ? found->name : column;
  options.list_column.clear();
}

}  // namespace

std::unique_ptr<MatrixReader> open_matrix(const std::string& path, const MatrixOptions& options) {
  const auto input = std::make_shared<Input>(path);
  const Format format = detect_format(*input, path);
  const std::string& file = input->name();
  if (format != Format::safetensors && !options.tensor.empty()) {
    fail(file, "is not a safetensors file, so it has no tensor ", quote(options.tensor));
  }
  if (format == Format::text) return read_table(std::move(*input), options);
  if (!options.skip_columns.empty() || options.skip_lines != 0) {
    fail(file, "is not a text file, so its lines and columns cannot be skipped");
  }
  const auto read_matrix_of = [&](ArrayHeader array, const MatrixOptions& wanted,
                                  std::unique_ptr<ColumnReader> side) {
    auto matrix = read_array_matrix(input, shaped_for(wanted, std::move(array)), std::move(side),
                                    wanted.executor);
    if (wanted.list_column.empty()) return matrix;
    return one_column_of(std::move(matrix), wanted.list_column);
  };
  if (format == Format::npy) {
    if (!options.side_column.empty()) {
      fail(file, "is a .npy file, so it has no column ", quote(options.side_column));
    }
    return read_matrix_of(read_npy_header(*input), options, nullptr);
  }

  const std::vector<Tensor> tensors = read_safetensors_header(*input);
  MatrixOptions wanted = options;
  take_column_for_tensor(tensors, wanted);
  if (options.side_column.empty()) {
    return read_matrix_of(pick_tensor(file, tensors, wanted.tensor, "--tensor"), wanted, nullptr);
  }
  ArrayHeader side = pick_tensor(file, tensors, options.side_column, "");
  ArrayHeader matrix = pick_tensor(file, tensors, wanted.tensor, "--tensor", options.side_column);
  input->make_seekable();
  return read_matrix_of(std::move(matrix), wanted, read_array_column(input, std::move(side)));
}

std::unique_ptr<ColumnReader> open_column(const std::string& path, const ColumnOptions& options) {
  const auto input = std::make_shared<Input>(path);
  const Format format = detect_format(*input, path);
  if (format == Format::text) return read_text_column(std::move(*input), options);
  if (format == Format::safetensors) {
    return read_array_column(input, pick_tensor(input->name(), read_safetensors_header(*input),
                                                options.name, options.name_option));
  }
  if (!options.name.empty()) {
    fail(input->name(), "is a .npy file, so it has no column ", quote(options.name));
  }
  return read_array_column(input, read_npy_header(*input));
}

}  // namespace ksubset::io
