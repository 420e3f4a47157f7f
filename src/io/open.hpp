#pragma once

#include <memory>
#include <string>

#include "io/reader.hpp"

// Each opens a .npy, safetensors or delimited text file, told apart by its first bytes. The path
// "-" is standard input. They and their readers throw FileError.
namespace ksubset::io {

std::unique_ptr<MatrixReader> open_matrix(const std::string& path, const MatrixOptions& options);
std::unique_ptr<ColumnReader> open_column(const std::string& path, const ColumnOptions& options);

}  // namespace ksubset::io
