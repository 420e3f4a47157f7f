#pragma once

#include "ksubset/codec/detail/plain_codec.hpp"
#include "ksubset/core/path.hpp"

namespace ksubset::detail {

inline const CodecKernels& codec_kernels(Path /*path*/) { return plain_codec::kCodecKernels; }

}  // namespace ksubset::detail
