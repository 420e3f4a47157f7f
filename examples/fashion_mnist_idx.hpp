#pragma once

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace fashion_mnist {

/// The bytes of an IDX file, gzipped or not, whose shape must be (any count, `item_shape`...).
inline std::vector<std::uint8_t> read_idx(const std::string& path,
                                          const std::vector<std::uint32_t>& item_shape) {
  const auto fail = [&](const std::string& cause) {
    throw std::runtime_error(path + ": " + cause);
  };
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    fail(std::strerror(errno) + std::string(" (Debian's dataset-fashion-mnist has the files)"));
  }
  const auto read = [&](std::uint8_t* to, std::size_t size) {
    if (gzfread(to, 1, size, file.get()) != size) fail("is truncated or damaged");
  };
  const auto read_word = [&] {
    std::uint8_t bytes[4];
    read(bytes, 4);
    std::uint32_t word = 0;
    for (const std::uint8_t byte : bytes) word = word << 8 | byte;
    return word;
  };

  constexpr std::uint32_t kUnsignedBytes = 0x800;
  if (read_word() != kUnsignedBytes + 1 + item_shape.size()) fail("is not the expected IDX file");
  std::size_t size = read_word();
  if (size == 0) fail("is empty");
  for (const std::uint32_t expected : item_shape) {
    if (read_word() != expected) fail("has images of another size");
    size *= expected;
  }
  // In steps, so that a false count claims no memory.
  std::vector<std::uint8_t> data;
  for (std::size_t done = 0; done < size; done = data.size()) {
    data.resize(std::min(size, done + (std::size_t{1} << 16)));
    read(data.data() + done, data.size() - done);
  }
  // Reading on to the end makes zlib compare the checksum.
  const bool at_end = gzgetc(file.get()) == -1;
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (!at_end || status != Z_OK) fail("is truncated or damaged");
  return data;
}

}  // namespace fashion_mnist
