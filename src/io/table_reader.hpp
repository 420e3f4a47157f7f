#pragma once

#include <memory>

#include "io/input.hpp"
#include "io/reader.hpp"

namespace ksubset::io {

/// The numbers of a delimited text file. One thread cuts the lines, and all of them parse.
std::unique_ptr<MatrixReader> read_table(Input input, const MatrixOptions& options);

}  // namespace ksubset::io
