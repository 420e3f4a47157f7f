#include "io/input.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace ksubset::io {
namespace {

constexpr Index kCopyBytes = Index{1} << 16;

}  // namespace

Input::Input(const std::string& path) : name_(path == "-" ? "standard input" : printable(path)) {
  file_ = path == "-" ? Descriptor(::dup(STDIN_FILENO), name_, "open")
                      : Descriptor::open(path, O_RDONLY, name_, "open");
  struct stat status{};
  if (::fstat(file_.fd(), &status) != 0) fail_system(name_, "open");
  if (S_ISDIR(status.st_mode)) fail(name_, "is a directory, not a file");
  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    origin_ = std::clamp<Index>(::lseek(file_.fd(), 0, SEEK_CUR), 0, status.st_size);
    size_ = status.st_size - origin_;
  }
#ifdef F_SETPIPE_SZ
  // A roomier pipe lets the writer go on while a block is worked on. A refusal does no harm.
  if (S_ISFIFO(status.st_mode)) ::fcntl(file_.fd(), F_SETPIPE_SZ, 1 << 20);
#endif
}

std::string_view Input::peek(Index size) {
  std::string bytes(size, '\0');
  bytes.resize(read(bytes.data(), size));
  position_ -= std::ssize(bytes);
  peeked_.insert(0, bytes);
  return std::string_view(peeked_).substr(0, bytes.size());
}

Index Input::read(void* data, Index size) {
  char* to = static_cast<char*>(data);
  auto got = static_cast<Index>(peeked_.copy(to, size));
  peeked_.erase(0, got);
  got += seekable() ? read_at(position_ + got, to + got, size - got)
                    : file_.read(to + got, size - got);
  position_ += got;
  return got;
}

std::string Input::read_exactly(Index size, std::string_view part) {
  std::string bytes;
  // In steps, so that a false size in a short file claims no memory.
  for (Index done = 0; done < size;) {
    const Index step = std::min(size - done, kCopyBytes);
    bytes.resize(done + step);
    if (read(bytes.data() + done, step) < step) {
      fail(name_, "is truncated: it ends after ", counted(position_, "byte"), ", inside ", part);
    }
    done += step;
  }
  return bytes;
}

Index Input::skip(Index size) {
  const Index start = position_;
  std::string bytes(std::min(size, kCopyBytes), '\0');
  while (read(bytes.data(), std::min(size - (position_ - start), kCopyBytes)) > 0) continue;
  return position_ - start;
}

void Input::make_seekable() {
  if (seekable()) return;
  Descriptor copy = Descriptor::temporary();
  const Index start = position_;
  std::string bytes(kCopyBytes, '\0');
  while (const Index got = read(bytes.data(), kCopyBytes)) copy.write(bytes.data(), got);
  file_ = std::move(copy);
  origin_ = -start;
  size_ = std::exchange(position_, start);
}

Input Input::again() const {
  Input copy;
  copy.name_ = name_;
  copy.file_ = Descriptor(::dup(file_.fd()), name_, "open");
  copy.size_ = size_;
  copy.origin_ = origin_;
  return copy;
}

Index Input::read_at(Index position, void* data, Index size) const {
  return file_.read(data, size, origin_ + position);
}

}  // namespace ksubset::io
