// Compiles the file named by KSUBSET_SIMD_BODY once for each instruction set, in the namespaces
// ksubset::detail::portable, avx2 and avx512, with KSUBSET_SIMD_BYTES set to the vector width.
// Users pass no flags, and no function exists in two versions under one name. The body includes
// nothing: whatever it included would be compiled for the wider target too.

#define KSUBSET_SIMD_BYTES 16
namespace ksubset::detail::portable {
#include KSUBSET_SIMD_BODY
}
#undef KSUBSET_SIMD_BYTES

#if KSUBSET_X86

#define KSUBSET_SIMD_BYTES 32
KSUBSET_BEGIN_TARGET("avx2,fma,f16c")
namespace ksubset::detail::avx2 {
#include KSUBSET_SIMD_BODY
}
KSUBSET_END_TARGET
#undef KSUBSET_SIMD_BYTES

#define KSUBSET_SIMD_BYTES 64
KSUBSET_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl")
namespace ksubset::detail::avx512 {
#include KSUBSET_SIMD_BODY
}
KSUBSET_END_TARGET
#undef KSUBSET_SIMD_BYTES

#endif

#undef KSUBSET_SIMD_BODY
