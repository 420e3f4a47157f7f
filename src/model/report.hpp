#pragma once

#include <string>
#include <vector>

#include "io/safetensors.hpp"
#include "model/record.hpp"

namespace ksubset::model {

/// How one tensor is stored.
struct TensorReport {
  TensorReport() = default;
  /// Of a tensor in an ordinary file.
  explicit TensorReport(const io::Tensor& tensor);
  TensorReport(const io::Tensor& tensor, const Record& record, Index record_bytes);

  std::string name;
  /// In a folder, the path of its safetensors file; else empty.
  std::string file;
  std::string dtype;
  std::vector<Index> shape;
  Index weights = 0;
  Index original_bytes = 0;
  /// The whole record, with its codebook, tables and indices.
  Index bytes = 0;
  Quantizer quantizer = Quantizer::none;
  int bits = 0;
  int exponent_bits = 0;
  std::string_view coding = "exact";
  bool zstd = false;
  Index pruned_filters = 0;
  Index pruned_channels = 0;
  double error = 0;
  double max_error = 0;
  /// From `compress` alone, for its warning: see EncodedTensor.
  double weak_filter_damage = 0;
};

struct ModelReport {
  /// 0 for an ordinary safetensors file.
  int version = 0;
  /// Of whole files. In a folder, of those that hold tensors.
  Index original_bytes = 0;
  Index bytes = 0;
  std::map<std::string, std::string> metadata;
  std::vector<TensorReport> tensors;
  /// Paths in a folder: of the files that are copied as they are, and of what is not copied.
  std::vector<std::string> other_files{};
  std::vector<std::string> left_out{};
  /// From `compress` alone, and mostly empty. Neither `text` nor `json` holds it. It is set if a
  /// tensor's error is above 0.5, or the squared errors sum to over 0.015. In that sum a tensor of
  /// n > 65,536 weights counts sqrt(65,536 / n) times, and weak filters that a codebook drowns
  /// count too.
  std::string warning{};

  /// Takes in the report of one more file. Of metadata with one key, the first stays.
  void add(ModelReport part, const std::string& file);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;
};

// As reports write numbers.
std::string two_decimals(double value);
std::string three_digits(double value);

}  // namespace ksubset::model
