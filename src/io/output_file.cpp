#include "io/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdio>

namespace ksubset::io {
namespace {

// A signal handler may read atomics and call unlink, but may not lock or allocate.
std::array<std::atomic<const char*>, 8> unfinished{};
// Without the handler, as under Python, nothing is listed: any threads may write any number.
std::atomic<bool> handling_signals = false;

void remove_and_end(int signal) {
  for (const auto& slot : unfinished) {
    if (const char* path = slot.load()) ::unlink(path);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/// With its final slash; empty for a bare name.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Renaming onto a link would replace the link, not the file that the user means.
std::string follow_links(std::string path) {
  std::array<char, PATH_MAX> link{};
  for (int hops = 0; hops < 40; ++hops) {
    const Index size = ::readlink(path.c_str(), link.data(), link.size());
    if (size <= 0) break;
    path = (link[0] == '/' ? "" : folder_of(path)) + std::string(link.data(), size);
  }
  return path;
}

}  // namespace

OutputFile::OutputFile(const std::string& path)
    : name_(path == "-" ? "standard output" : printable(path)) {
  const bool standard = is_standard_output(path);
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (!standard && !exists && errno != ENOENT) fail_system(name_, "create");
  if (standard || (exists && !S_ISREG(status.st_mode))) {
    stream_ = Descriptor(standard ? ::dup(STDOUT_FILENO) : ::open(path.c_str(), O_WRONLY), name_,
                         "write");
    file_ = Descriptor::temporary();
    return;
  }
  if (exists && ::access(path.c_str(), W_OK) != 0) fail_system(name_, "write");
  target_ = follow_links(path);
  create_beside_target();
  // Some file systems have no modes, so a failure is no error.
  if (exists) ::fchmod(file_.fd(), status.st_mode & 0777U);
}

void OutputFile::create_beside_target() {
  const SignalBlock block;
  auto* const slot = std::find(unfinished.begin(), unfinished.end(), nullptr);
  if (slot == unfinished.end()) fail(name_, "cannot create: too many outputs are open");
  // Not mkstemp, which ignores the umask.
  int fd = -1;
  for (int attempt = 0; fd < 0 && (attempt == 0 || errno == EEXIST); ++attempt) {
    temporary_ = concat(folder_of(target_), ".ksubset-", ::getpid(), '-', attempt, ".part");
    fd = ::open(temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  file_ = Descriptor(fd, name_, "create");
  if (handling_signals) *slot = temporary_.c_str();
}

OutputFile::~OutputFile() {
  if (temporary_.empty()) return;
  ::unlink(temporary_.c_str());
  forget_temporary();
}

void OutputFile::forget_temporary() {
  for (auto& slot : unfinished) {
    if (slot == temporary_.c_str()) slot = nullptr;
  }
  temporary_.clear();
}

void OutputFile::append(std::string_view bytes) { file_.write(bytes.data(), std::ssize(bytes)); }

void OutputFile::finish_writing() {
  if (stream_.fd() >= 0) {
    std::string bytes(std::size_t{1} << 16, '\0');
    Index done = 0;
    for (Index got = 1; got > 0; done += got) {
      got = file_.read(bytes.data(), std::ssize(bytes), done);
      stream_.write(bytes.data(), got);
    }
  }
  file_.close();
}

void OutputFile::commit(std::span<OutputFile* const> files) {
  for (OutputFile* file : files) file->finish_writing();
  const SignalBlock block;
  for (OutputFile* file : files) {
    if (file->temporary_.empty()) continue;
    if (std::rename(file->temporary_.c_str(), file->target_.c_str()) != 0) {
      fail_system(file->name_, "write");
    }
    file->forget_temporary();
  }
}

void remove_unfinished_outputs_on_signals() {
  handling_signals = true;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU}) {
    // A signal that the caller ignores, as nohup does, stays ignored.
    if (std::signal(signal, remove_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  // Passing `ulimit -f` is then a failed write, reported like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
}

bool is_standard_output(const std::string& path) {
  struct stat named{};
  struct stat standard{};
  return path == "-" || (path != "/dev/null" && ::stat(path.c_str(), &named) == 0 &&
                         ::fstat(STDOUT_FILENO, &standard) == 0 && same_file(named, standard));
}

bool would_overwrite(const std::string& output, const std::string& input) {
  struct stat out{};
  struct stat in{};
  if ((output == "-" ? ::fstat(STDOUT_FILENO, &out) : ::stat(output.c_str(), &out)) == 0) {
    return (input == "-" ? ::fstat(STDIN_FILENO, &in) : ::stat(input.c_str(), &in)) == 0 &&
           S_ISREG(out.st_mode) && same_file(out, in);
  }
  const std::string a = follow_links(output);
  const std::string b = follow_links(input);
  return a.substr(folder_of(a).size()) == b.substr(folder_of(b).size()) &&
         ::stat((folder_of(a) + ".").c_str(), &out) == 0 &&
         ::stat((folder_of(b) + ".").c_str(), &in) == 0 && same_file(out, in);
}

}  // namespace ksubset::io
