#pragma once

#include <memory>
#include <string>

#include "io/reader.hpp"

namespace ksubset::io {

/// The column of an array at `position`, from 1, as a matrix of its own.
std::unique_ptr<MatrixReader> one_column_of(std::unique_ptr<MatrixReader> array,
                                            const std::string& position);

}  // namespace ksubset::io
