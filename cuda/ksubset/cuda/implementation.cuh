#pragma once

// The definitions behind <ksubset/cuda/ksubset.hpp>. The library ksubset::cuda is these files,
// compiled. To do without that library, include this in exactly one .cu file of your own, or just
// the parts that you call.

#include "ksubset/cuda/distillation_implementation.cuh"
#include "ksubset/cuda/gate_implementation.cuh"
#include "ksubset/cuda/ksubset.hpp"
#include "ksubset/cuda/loss_implementation.cuh"
#include "ksubset/cuda/parts_implementation.cuh"
#include "ksubset/cuda/products_implementation.cuh"
#include "ksubset/cuda/quantize_implementation.cuh"
#include "ksubset/cuda/sampling_implementation.cuh"
#include "ksubset/cuda/targets_implementation.cuh"
