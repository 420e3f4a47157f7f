#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/npy.hpp"
#include "ksubset/loss/options.hpp"

// What `ksubset loss` says about its rows. A rank is label_rank's, so -1 marks an ignored row.
namespace ksubset::cli {

class LossSummary {
 public:
  LossSummary(const LossOptions& options, Index classes) : options_(options), classes_(classes) {}

  void add(std::span<const double> loss, std::span<const Index> rank);

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index counted_rows() const { return counted_; }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;
  /// Why the mean is not finite; empty if it is.
  [[nodiscard]] std::string warning() const;

 private:
  [[nodiscard]] double mean(long double total) const;

  LossOptions options_;
  Index classes_;
  Index rows_ = 0;
  Index counted_ = 0;
  Index top1_ = 0;
  Index topk_ = 0;
  Index not_finite_ = 0;
  Index first_not_finite_ = 0;
  /// Added row by row, so that it does not depend on how the rows fall into blocks.
  long double total_ = 0;
};

/// The losses as a vector if `path` ends in .npy. Otherwise a table, with tabs for .tsv.
class PerRowWriter {
 public:
  PerRowWriter(io::OutputFile& file, const std::string& path,
               std::span<const std::string> class_names);

  void append(std::span<const Index> target, std::span<const double> loss,
              std::span<const Index> rank);
  void finish();

 private:
  io::OutputFile& file_;
  std::optional<io::NpyWriter<double>> npy_;
  char delimiter_;
  std::vector<std::string> name_fields_;
  Index rows_ = 0;
};

}  // namespace ksubset::cli
