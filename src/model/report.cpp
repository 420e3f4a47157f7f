#include "model/report.hpp"

#include <array>
#include <charconv>

#include "io/json.hpp"
#include "io/text.hpp"

namespace ksubset::model {
namespace {

using io::concat;
using io::Json;
using io::json_number;

double per(Index amount, Index units) {
  return units == 0 ? 0 : static_cast<double>(amount) / static_cast<double>(units);
}

std::string bits_a_weight(Index bytes, Index weights) {
  return weights == 0 ? "-" : two_decimals(8 * per(bytes, weights));
}

/// A file's name need not be UTF-8, as JSON must.
Json::array_t json_paths(const std::vector<std::string>& paths) {
  Json::array_t list;
  for (const std::string& path : paths) list.emplace_back(io::printable(path));
  return list;
}

std::string_view quantizer_name(const TensorReport& tensor) {
  return kQuantizerNames[static_cast<std::size_t>(tensor.quantizer)];
}

Json tensor_json(const TensorReport& tensor) {
  return {{"name", tensor.name},
          {"file", tensor.file.empty() ? Json(nullptr) : Json(io::printable(tensor.file))},
          {"dtype", tensor.dtype},
          {"shape", tensor.shape},
          {"quantizer", std::string(quantizer_name(tensor))},
          {"bits", tensor.bits},
          {"exponent_bits", tensor.exponent_bits},
          {"coding", std::string(tensor.coding)},
          {"zstd", tensor.zstd},
          {"pruned_filters", tensor.pruned_filters},
          {"pruned_channels", tensor.pruned_channels},
          {"original_bytes", tensor.original_bytes},
          {"bytes", tensor.bytes},
          {"bits_per_weight", json_number(8 * per(tensor.bytes, tensor.weights))},
          {"error", json_number(tensor.error)},
          {"max_error", json_number(tensor.max_error)}};
}

/// Columns from this one on hold numbers.
constexpr std::size_t kFirstNumberColumn = 5;
using TableRow = std::vector<std::string>;

TableRow table_row(const TensorReport& tensor) {
  std::string shape;
  for (const Index size : tensor.shape) shape += concat(shape.empty() ? "" : "x", size);
  return {io::printable(tensor.name),
          io::printable(tensor.dtype),
          shape.empty() ? "scalar" : shape,
          tensor.quantizer == Quantizer::none
              ? "-"
              : concat(quantizer_name(tensor), tensor.bits == 0 ? "" : concat(' ', tensor.bits)),
          concat(tensor.coding, tensor.zstd ? "+zstd" : ""),
          tensor.pruned_filters + tensor.pruned_channels == 0
              ? "-"
              : concat(tensor.pruned_filters, 'x', tensor.pruned_channels),
          concat(tensor.bytes),
          bits_a_weight(tensor.bytes, tensor.weights),
          three_digits(tensor.error),
          three_digits(tensor.max_error)};
}

/// Empty for a single file.
std::string folder_lines(const ModelReport& report) {
  std::string lines;
  if (!report.other_files.empty()) {
    lines = concat(io::counted(std::ssize(report.other_files), "other file"),
                   ", not compressed and not counted: ", io::quote_list(report.other_files), '\n');
  }
  for (const std::string& name : report.left_out)
    lines += concat("left out: ", io::printable(name), '\n');
  return lines;
}

struct Totals {
  Index weights = 0;
  Index header_bytes = 0;
  Index quantized = 0;
  /// Null if no tensor has changed.
  const TensorReport* worst = nullptr;

  explicit Totals(const ModelReport& report) : header_bytes(report.bytes) {
    for (const TensorReport& tensor : report.tensors) {
      weights += std::min(tensor.weights, INT64_MAX - weights);
      header_bytes -= tensor.bytes;
      quantized += tensor.quantizer != Quantizer::none ? 1 : 0;
      if (tensor.error > (worst == nullptr ? 0 : worst->error)) worst = &tensor;
    }
  }
};

}  // namespace

std::string two_decimals(double value) {
  return io::with_digits(value, std::chars_format::fixed, 2);
}

std::string three_digits(double value) {
  return io::with_digits(value, std::chars_format::general, 3);
}

TensorReport::TensorReport(const io::Tensor& tensor)
    : name(tensor.name),
      dtype(tensor.dtype_name),
      shape(tensor.array.shape),
      weights(io::array_bytes(io::quote(name), shape, *io::safetensors_dtype("U8"))),
      original_bytes(tensor.bytes),
      bytes(tensor.bytes) {}

TensorReport::TensorReport(const io::Tensor& tensor, const Record& record, Index record_bytes)
    : TensorReport(tensor) {
  const RecordHead& head = record.head();
  bytes = record_bytes;
  quantizer = head.quantizer;
  bits = head.bits;
  exponent_bits = head.exponent_bits;
  if (quantizer != Quantizer::none) {
    coding = kCodingNames[static_cast<std::size_t>(record.layout().coding)];
  }
  zstd = record.uses_zstd();
  pruned_filters = std::ssize(head.pruned_filters);
  pruned_channels = std::ssize(head.pruned_channels);
  error = head.error;
  max_error = head.max_error;
}

void ModelReport::add(ModelReport part, const std::string& file) {
  version = std::max(version, part.version);
  original_bytes += part.original_bytes;
  bytes += part.bytes;
  metadata.merge(part.metadata);
  for (TensorReport& tensor : part.tensors) tensors.emplace_back(std::move(tensor)).file = file;
}

std::string ModelReport::text() const {
  std::vector<TableRow> rows = {{"tensor", "dtype", "shape", "quantizer", "coding", "pruned",
                                 "bytes", "bits/weight", "error", "max error"}};
  for (const TensorReport& tensor : tensors) rows.push_back(table_row(tensor));
  const Totals totals(*this);
  const std::string counts = concat(io::counted(std::ssize(tensors), "tensor"), ", ",
                                    io::counted(totals.weights, "weight"));
  if (version == 0) {
    return concat(io::aligned(rows, kFirstNumberColumn), '\n', counts, ", ", bytes,
                  " bytes, not compressed\n", folder_lines(*this));
  }
  const std::string worst = totals.worst == nullptr
                                ? ""
                                : concat("worst error ", three_digits(totals.worst->error), ", in ",
                                         io::printable(totals.worst->name), '\n');
  return concat(
      io::aligned(rows, kFirstNumberColumn), '\n', counts, "; ", totals.quantized,
      " quantised; format version ", version, '\n', original_bytes, " bytes in ", bytes,
      " (header ", totals.header_bytes, "): ratio ", two_decimals(per(original_bytes, bytes)), ", ",
      bits_a_weight(bytes, totals.weights), " bits a weight\n", worst, folder_lines(*this));
}

std::string ModelReport::json() const {
  Json::array_t list;
  for (const TensorReport& tensor : tensors) list.emplace_back(tensor_json(tensor));
  const Totals totals(*this);
  return io::write_json({{"version", version == 0 ? Json(nullptr) : Json(version)},
                         {"original_bytes", original_bytes},
                         {"bytes", bytes},
                         {"header_bytes", totals.header_bytes},
                         {"ratio", json_number(per(original_bytes, bytes))},
                         {"bits_per_weight", json_number(8 * per(bytes, totals.weights))},
                         {"metadata", Json::object_t(metadata.begin(), metadata.end())},
                         {"other_files", json_paths(other_files)},
                         {"left_out", json_paths(left_out)},
                         {"tensors", std::move(list)}}) +
         '\n';
}

}  // namespace ksubset::model
