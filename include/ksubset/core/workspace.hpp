#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "ksubset/core/arena.hpp"
#include "ksubset/core/out_of_memory.hpp"

namespace ksubset {

/// Scratch memory that calls reuse. It grows to the largest need it has met, and from then on
/// calls allocate nothing. It serves one call at a time.
class Workspace {
 public:
  static constexpr Index kAlignment = 64;

  /// At least `bytes` of aligned memory, holding anything.
  void* reserve(Index bytes) {
    if (bytes > bytes_) {
      block_.reset();
      bytes_ = 0;
      try {
        block_.reset(::operator new(static_cast<std::size_t>(bytes), std::align_val_t{kAlignment}));
      } catch (const std::bad_alloc&) {
        throw detail::OutOfMemory("out of memory: cannot allocate a workspace of " +
                                  std::to_string(bytes) + " bytes");
      }
      bytes_ = bytes;
      prefer_huge_pages();
    }
    return block_.get();
  }

  [[nodiscard]] Index bytes() const { return bytes_; }

  Workspace() = default;
  Workspace(Workspace&& other) noexcept
      : block_(std::move(other.block_)), bytes_(std::exchange(other.bytes_, 0)) {}
  Workspace& operator=(Workspace&& other) noexcept {
    block_ = std::move(other.block_);
    bytes_ = std::exchange(other.bytes_, 0);
    return *this;
  }

 private:
  /// A hint. The allocator maps a block this large afresh, and faults on small pages would take
  /// longer than a pass over it.
  void prefer_huge_pages() {
#ifdef MADV_HUGEPAGE
    constexpr std::size_t kHugePage = std::size_t{1} << 21;
    void* first = block_.get();
    auto bytes = static_cast<std::size_t>(bytes_);
    if (bytes >= 16 * kHugePage && std::align(kHugePage, kHugePage, first, bytes) != nullptr) {
      madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
  }

  struct Release {
    void operator()(void* block) const { ::operator delete(block, std::align_val_t{kAlignment}); }
  };

  std::unique_ptr<void, Release> block_;
  Index bytes_ = 0;
};

namespace detail {

/// Returns `make(arena)` for an arena in `workspace`, after a first call has counted the bytes.
template <class Make>
auto make_in(Workspace& workspace, Make make) {
  Arena counter(nullptr, Workspace::kAlignment);
  make(counter);
  Arena arena(workspace.reserve(counter.used()), Workspace::kAlignment);
  return make(arena);
}

}  // namespace detail
}  // namespace ksubset
