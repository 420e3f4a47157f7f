#include "model/libraries.hpp"

#include <dlfcn.h>

#include <memory>
#include <stdexcept>

#include "io/error.hpp"
#include "io/text.hpp"

#if __has_include(<xxhash.h>) && __has_include(<zstd.h>)
#include <xxhash.h>
#include <zstd.h>
/// Where the headers are installed, they confirm each signature below.
#define KSUBSET_LOADED(library, function) (library).find<decltype(::function)>(#function)
#else
#define KSUBSET_LOADED(library, function) \
  (library).find<std::remove_pointer_t<decltype(function)>>(#function)
#endif

namespace ksubset::model {
namespace {

/// It stays loaded until the process ends.
class SharedLibrary {
 public:
  SharedLibrary(std::string_view name, int version, std::string_view purpose) : name_(name) {
#ifdef __APPLE__
    const std::string file = io::concat("lib", name, '.', version, ".dylib");
#else
    const std::string file = io::concat("lib", name, ".so.", version);
#endif
    handle_ = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    throw std::runtime_error(
        io::concat(purpose, " the ", name, " library: install lib", name, version, " with apt, or ",
                   name, " with dnf, conda or brew (", io::printable(::dlerror()), ')'));
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = ::dlsym(handle_, symbol);
    if (address == nullptr) {
      throw std::runtime_error(io::concat("the ", name_, " library is too old: it lacks ", symbol));
    }
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string_view name_;
  void* handle_ = nullptr;
};

struct XxHashLibrary {
  SharedLibrary library{"xxhash", 0, "compressed models need"};
  std::uint64_t (*XXH64)(const void*, std::size_t, std::uint64_t) = KSUBSET_LOADED(library, XXH64);
};

struct ZstdLibrary {
  using Size = std::size_t;
  SharedLibrary library{"zstd", 1, "the coding auto, and files that it wrote, need"};
  Size (*ZSTD_compressBound)(Size) = KSUBSET_LOADED(library, ZSTD_compressBound);
  Size (*ZSTD_compress)(void*, Size, const void*, Size, int) = KSUBSET_LOADED(library,
                                                                              ZSTD_compress);
  Size (*ZSTD_decompress)(void*, Size, const void*, Size) = KSUBSET_LOADED(library,
                                                                           ZSTD_decompress);
  Size (*ZSTD_findFrameCompressedSize)(const void*,
                                       Size) = KSUBSET_LOADED(library,
                                                              ZSTD_findFrameCompressedSize);
  unsigned (*ZSTD_isError)(Size) = KSUBSET_LOADED(library, ZSTD_isError);
  const char* (*ZSTD_getErrorName)(Size) = KSUBSET_LOADED(library, ZSTD_getErrorName);
};

const ZstdLibrary& zstd_library() {
  static const ZstdLibrary loaded;
  return loaded;
}

}  // namespace

std::uint64_t checksum(ByteSpan bytes) {
  static const XxHashLibrary loaded;
  return loaded.XXH64(bytes.data(), bytes.size(), 0);
}

Bytes zstd_compress(ByteSpan bytes) {
  // Higher levels find chance matches among symbols, which are slower and no smaller.
  constexpr int kLevel = 1;
  const ZstdLibrary& zstd = zstd_library();
  const std::size_t room = zstd.ZSTD_compressBound(bytes.size());
  const auto frame = std::make_unique_for_overwrite<std::uint8_t[]>(room);
  const std::size_t size =
      zstd.ZSTD_compress(frame.get(), room, bytes.data(), bytes.size(), kLevel);
  if (zstd.ZSTD_isError(size) != 0) {
    throw std::runtime_error(io::concat("zstd: ", zstd.ZSTD_getErrorName(size)));
  }
  return {frame.get(), frame.get() + size};
}

void zstd_decompress(ByteSpan frame, std::span<std::uint8_t> bytes) {
  const ZstdLibrary& zstd = zstd_library();
  // Some builds of the library also take formats from before its first release.
  const std::string_view start(reinterpret_cast<const char*>(frame.data()), frame.size());
  if (!start.starts_with("\x28\xb5\x2f\xfd") ||
      zstd.ZSTD_findFrameCompressedSize(frame.data(), frame.size()) != frame.size()) {
    throw std::invalid_argument("zstd: the data is not one whole frame");
  }
  const std::size_t size =
      zstd.ZSTD_decompress(bytes.data(), bytes.size(), frame.data(), frame.size());
  if (size == bytes.size()) return;
  throw std::invalid_argument(
      zstd.ZSTD_isError(size) != 0
          ? io::concat("zstd: ", zstd.ZSTD_getErrorName(size))
          : io::concat("zstd: the frame holds ", size, " bytes, not ", bytes.size()));
}

}  // namespace ksubset::model

#undef KSUBSET_LOADED
