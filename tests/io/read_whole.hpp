#pragma once

#include <string>
#include <vector>

#include "io/fields.hpp"
#include "io/open.hpp"

namespace ksubset::test {

/// All that a reader gave.
struct Contents {
  Index cols = 0;
  std::vector<double> values;
  std::vector<std::string> names;
  std::vector<std::string> cells;
  std::vector<std::string> notes;
  std::string error;
};

inline Index append_cells(io::ColumnReader& column, Index most, Contents& contents) {
  const std::span<const io::Cell> cells = column.read(most);
  for (const io::Cell& cell : cells) {
    contents.cells.push_back(cell.line == 0 ? io::shortest(cell.number)
                                            : io::field_text(cell.field));
  }
  return std::ssize(cells);
}

inline Contents read_matrix(const std::string& path, io::MatrixOptions options = {},
                            Index block_rows = 2) {
  Contents contents;
  options.notify = [&](const std::string& note) { contents.notes.push_back(note); };
  const auto append = [&](const auto& block) {
    contents.values.insert(contents.values.end(), block.data, block.data + block.rows * block.cols);
    return block.rows;
  };
  try {
    const auto reader = io::open_matrix(path, options);
    contents.cols = reader->info().cols;
    contents.names = reader->info().column_names;
    while (const Index rows = std::visit(append, reader->read(block_rows))) {
      if (io::ColumnReader* side = reader->side_column()) append_cells(*side, rows, contents);
    }
  } catch (const io::FileError& error) {
    contents.error = error.what();
  }
  return contents;
}

/// Its values are numbers, "cat" and "sea lion, young".
inline Contents read_column(const std::string& path, const std::string& name = "",
                            io::Choice header = io::Choice::detect) {
  Contents contents;
  const auto is_value = [](const std::string& text) {
    return io::parse_number(text, false) || text == "cat" || text == "sea lion, young";
  };
  try {
    const auto reader = io::open_column(
        path, {name, "--name", {"label"}, is_value, header, [&](const std::string& note) {
                 contents.notes.push_back(note);
               }});
    while (append_cells(*reader, 2, contents) > 0) continue;
  } catch (const io::FileError& error) {
    contents.error = error.what();
  }
  return contents;
}

}  // namespace ksubset::test
