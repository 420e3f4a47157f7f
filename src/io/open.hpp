#pragma once

#include <memory>
#include <string>

#include "io/input.hpp"
#include "io/reader.hpp"

// Each opens a .npy, safetensors or delimited text file, told apart by its first bytes. The path
// "-" is standard input. They and their readers throw FileError.
namespace ksubset::io {

std::unique_ptr<MatrixReader> open_matrix(const std::string& path, const ReadOptions& options);
/// The same, for one that `path` has been opened as.
std::unique_ptr<MatrixReader> open_matrix(Input opened, const std::string& path,
                                          const ReadOptions& options);
/// `options.purpose` must be labels.
std::unique_ptr<ColumnReader> open_labels(const std::string& path, const ReadOptions& options);

}  // namespace ksubset::io
