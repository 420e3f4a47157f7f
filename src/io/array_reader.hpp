#pragma once

#include <memory>

#include "io/array_header.hpp"
#include "io/input.hpp"
#include "io/reader.hpp"

// The data of .npy and safetensors files. Two readers may share an input if it is seekable.
namespace ksubset::io {

/// The last axis is the columns; a vector is one row. `side` may be null.
std::unique_ptr<MatrixReader> read_array_matrix(std::shared_ptr<Input> input, ArrayHeader header,
                                                std::unique_ptr<ColumnReader> side,
                                                Executor* executor);

/// Every element, with the last axis running fastest.
std::unique_ptr<ColumnReader> read_array_column(std::shared_ptr<Input> input, ArrayHeader header);

}  // namespace ksubset::io
