#pragma once

#include "ksubset/core/random.hpp"
#include "ksubset/core/simd/simd.hpp"

#define KSUBSET_SIMD_BODY "ksubset/core/simd/philox.inc"
#include "ksubset/core/simd/for_each_target.inc"
