#pragma once

#include <memory>

#include "io/input.hpp"
#include "io/reader.hpp"

namespace ksubset::io {

/// A list in a text file: one value a line, all on one line, or one column of a table.
std::unique_ptr<ColumnReader> read_text_column(Input input, const ColumnOptions& options);

}  // namespace ksubset::io
