#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "io/descriptor.hpp"

namespace ksubset::test {

/// A file of the source tree, wherever the environment's KSUBSET_SOURCE_DIR says that now is.
inline std::string source_file(const std::string& path) {
  const char* root = std::getenv("KSUBSET_SOURCE_DIR");
  return io::concat(root != nullptr ? root : KSUBSET_SOURCE_DIR, '/', path);
}

inline std::string fixture(const std::string& name) { return source_file("tests/io/data/" + name); }

inline std::string read_file(const std::string& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

/// Sorted names, hidden ones included.
inline std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

/// A new folder that is removed with all it holds.
class Scratch {
 public:
  Scratch() : folder_(std::filesystem::temp_directory_path() / "ksubset-test-XXXXXX") {
    if (::mkdtemp(folder_.data()) == nullptr) io::fail_system(folder_, "create");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  [[nodiscard]] std::string path(const std::string& name = "") const {
    return io::concat(folder_, '/', name);
  }

  /// Returns the path.
  std::string write(const std::string& name, std::string_view bytes) {
    std::filesystem::remove(path(name));  // Emptying a file instead makes ext4 flush it.
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

 private:
  std::string folder_;
};

/// A pipe that holds `bytes`, which must fit its buffer, and then ends.
class FilledPipe {
 public:
  static constexpr std::size_t kCapacity = 4096;

  explicit FilledPipe(std::string_view bytes) {
    int ends[2] = {-1, -1};
    if (bytes.size() > kCapacity || ::pipe(ends) != 0) io::fail("pipe", "cannot be filled");
    reading_ = io::Descriptor(ends[0], "pipe", "open");
    io::Descriptor(ends[1], "pipe", "open").write(bytes.data(), std::ssize(bytes));
  }

  [[nodiscard]] std::string path() const { return io::concat("/dev/fd/", reading_.fd()); }

 private:
  io::Descriptor reading_;
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string npy_with_header(const std::string& header, const std::string& data = "") {
  return io::concat("\x93NUMPY\1", '\0', static_cast<char>(header.size() & 0xff),
                    static_cast<char>(header.size() >> 8), header, data);
}

inline std::string npy(const std::string& descr, const std::string& shape,
                       const std::string& data = "", bool fortran = false) {
  return npy_with_header(io::concat("{'descr': '", descr, "', 'fortran_order': ",
                                    fortran ? "True" : "False", ", 'shape': ", shape, ", }\n"),
                         data);
}

}  // namespace ksubset::test
