#include "io/part_file.hpp"

#include <fcntl.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>

namespace ksubset::io {

/// A signal handler may read atomics and call unlink, but may neither lock nor allocate. So the
/// entries of this list are reused, and never freed.
struct HiddenName {
  std::atomic<bool> taken = true;
  /// The process that made the file, or 0. A forked child must leave its parent's alone.
  std::atomic<pid_t> owner = 0;
  std::array<char, PATH_MAX> path{};
  HiddenName* next = nullptr;
};

namespace {

std::atomic<HiddenName*> hidden_names = nullptr;

HiddenName* take_entry() {
  for (HiddenName* entry = hidden_names; entry != nullptr; entry = entry->next) {
    if (!entry->taken.exchange(true)) return entry;
  }
  auto* const entry = new HiddenName;
  while (!hidden_names.compare_exchange_weak(entry->next, entry)) continue;
  return entry;
}

void remove_hidden_files() {
  for (const HiddenName* entry = hidden_names; entry != nullptr; entry = entry->next) {
    if (entry->owner == ::getpid()) ::unlink(entry->path.data());
  }
}

void remove_and_end(int signal) {
  remove_hidden_files();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// A signal that is ignored, as under nohup, or that the program handles, stays as it is. The
/// others end the process as before, so their handler can stay too.
void remove_hidden_files_at_the_end() {
  [[maybe_unused]] static const int registered = std::atexit(remove_hidden_files);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU}) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      std::signal(signal, remove_and_end);
    }
  }
}

std::string path_in_proc(int fd) { return concat("/proc/self/fd/", fd); }

/// -1 where that cannot be done, or the file could not be given a name later.
int open_unnamed([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  const int fd = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
  if (fd < 0 || ::access(path_in_proc(fd).c_str(), F_OK) == 0) return fd;
  ::close(fd);
#endif
  return -1;
}

}  // namespace

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

template <class Create>
int PartFile::take_hidden_name(const Create& create) {
  remove_hidden_files_at_the_end();
  const SignalBlock block;
  HiddenName* const entry = take_entry();
  for (int attempt = 0;; ++attempt) {
    const std::string path =
        concat(folder_of(target_), ".ksubset-", ::getpid(), '-', attempt, ".part");
    errno = ENAMETOOLONG;
    const int result = path.size() < entry->path.size() ? create(path.c_str()) : -1;
    if (result >= 0) {
      std::memcpy(entry->path.data(), path.c_str(), path.size() + 1);
      entry->owner = ::getpid();
      name_ = entry;
      return result;
    }
    if (errno != EEXIST) {
      entry->taken = false;
      fail_system(shown_, "create");
    }
  }
}

PartFile::PartFile(std::string target, std::string shown, Naming naming)
    : target_(std::move(target)), shown_(std::move(shown)) {
  int fd = naming == Naming::late ? open_unnamed(folder_of(target_)) : -1;
  if (fd < 0) {
    // Not mkstemp, which ignores the umask.
    fd = take_hidden_name(
        [](const char* path) { return ::open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
  }
  file_ = Descriptor(fd, shown_, "create");
}

PartFile::~PartFile() {
  if (name_ == nullptr) return;
  if (name_->owner == ::getpid()) ::unlink(name_->path.data());
  name_->owner = 0;
  name_->taken = false;
}

void PartFile::finish() {
  if (name_ == nullptr) {
    // A link cannot replace a file, so it takes a name on the way.
    take_hidden_name([from = path_in_proc(file_.fd())](const char* path) {
      return ::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, path, AT_SYMLINK_FOLLOW);
    });
  }
  file_.close();
}

bool PartFile::create_target() {
  if (::link(name_->path.data(), target_.c_str()) == 0) return true;
  if (::access(target_.c_str(), F_OK) == 0) return false;
  replace_target();  // This file system has no links.
  return true;
}

void PartFile::move_to(const std::string& path) {
  if (std::rename(name_->path.data(), path.c_str()) != 0) fail_system(shown_, "write");
  name_->owner = 0;
}

}  // namespace ksubset::io
