#include "io/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <charconv>
#include <climits>

namespace ksubset::io {
namespace {

bool same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool same_file(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 &&
         same_file(first, second);
}

std::string last_part(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// The descriptor that a path such as /dev/stderr or /dev/fd/3 stands for, or -1. Those are links,
/// but to what the caller opened for us, and replacing one would harm the system.
int descriptor_behind(std::string path) {
  std::array<char, PATH_MAX> link{};
  for (int hops = 0; hops < 40; ++hops) {
    if (same_file(folder_of(path), "/dev/fd")) {
      const std::string digits = last_part(path);
      int fd = -1;
      std::from_chars(digits.data(), digits.data() + digits.size(), fd);
      return fd;
    }
    const Index size = ::readlink(path.c_str(), link.data(), link.size());
    if (size <= 0) break;
    path = (link[0] == '/' ? "" : folder_of(path)) + std::string(link.data(), size);
  }
  return -1;
}

bool is_link(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
}

}  // namespace

OutputFile::OutputFile(const std::string& path) {
  const std::string name = path == "-" ? "standard output" : printable(path);
  const bool standard = is_standard_output(path);
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (!standard && !exists && errno != ENOENT) fail_system(name, "create");
  const int given = standard ? STDOUT_FILENO : descriptor_behind(path);
  if (given >= 0 || (exists && !S_ISREG(status.st_mode))) {
    stream_ = given >= 0 ? Descriptor(::fcntl(given, F_DUPFD_CLOEXEC, 0), name, "write")
                         : Descriptor::open(path, O_WRONLY, name, "write");
    held_ = Descriptor::temporary();
    return;
  }
  const bool link = is_link(path);
  if (exists && !link && ::access(path.c_str(), W_OK) != 0) fail_system(name, "write");
  const int fd = part_.emplace(path, name).contents().fd();
  // What was private stays so. Some file systems have no modes, so a failure is no error.
  if (exists) ::fchmod(fd, (status.st_mode & 0777U) | (link ? S_IWUSR : 0));
}

void OutputFile::append(std::string_view bytes) {  // NOLINT(*-make-member-function-const)
  contents().write(bytes.data(), std::ssize(bytes));
}

void OutputFile::send_held() const {
  std::string bytes(std::size_t{1} << 16, '\0');
  Index done = 0;
  for (Index got = 1; got > 0; done += got) {
    got = held_.read(bytes.data(), std::ssize(bytes), done);
    stream_.write(bytes.data(), got);
  }
}

void OutputFile::commit(std::span<OutputFile* const> files) {
  // A pipe can keep us waiting, so no file has a name yet.
  for (const OutputFile* file : files) {
    if (!file->part_) file->send_held();
  }
  detail::check_interrupt(true);
  const SignalBlock block;
  for (OutputFile* file : files) {
    if (file->part_) file->part_->finish();
  }
  for (OutputFile* file : files) {
    if (file->part_) file->part_->replace_target();
  }
}

bool is_standard_output(const std::string& path) {
  if (path == "-") return true;
  struct stat named{};
  struct stat standard{};
  if (path == "/dev/null" || ::stat(path.c_str(), &named) != 0 ||
      ::fstat(STDOUT_FILENO, &standard) != 0 || !same_file(named, standard)) {
    return false;
  }
  return !S_ISREG(named.st_mode) || !is_link(path) || descriptor_behind(path) >= 0;
}

bool would_overwrite(const std::string& output, const std::string& input) {
  struct stat out{};
  struct stat in{};
  if ((output == "-" ? ::fstat(STDOUT_FILENO, &out) : ::stat(output.c_str(), &out)) == 0) {
    return (input == "-" ? ::fstat(STDIN_FILENO, &in) : ::stat(input.c_str(), &in)) == 0 &&
           S_ISREG(out.st_mode) && same_file(out, in);
  }
  return last_part(output) == last_part(input) && same_file(folder_of(output), folder_of(input));
}

}  // namespace ksubset::io
