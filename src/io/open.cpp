#include "io/open.hpp"

#include <array>

#include "io/array_reader.hpp"
#include "io/npy.hpp"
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
  if (format == Format::npy) {
    if (!options.side_column.empty()) {
      fail(file, "is a .npy file, so it has no column ", quote(options.side_column));
    }
    return read_array_matrix(input, read_npy_header(*input), nullptr, options.executor);
  }

  const std::vector<Tensor> tensors = read_safetensors_header(*input);
  if (options.side_column.empty()) {
    return read_array_matrix(input, pick_tensor(file, tensors, options.tensor, "--tensor"), nullptr,
                             options.executor);
  }
  ArrayHeader side = pick_tensor(file, tensors, options.side_column, "");
  ArrayHeader matrix = pick_tensor(file, tensors, options.tensor, "--tensor", options.side_column);
  input->make_seekable();
  return read_array_matrix(input, std::move(matrix), read_array_column(input, std::move(side)),
                           options.executor);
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
