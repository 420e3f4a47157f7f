#pragma once

// Everything that runs on the GPU. This is plain C++: link ksubset::cuda, or include
// <ksubset/cuda/implementation.cuh> in one .cu file of your own. The dense and
// sampled products need cuDNN, and are in <ksubset/cuda/cudnn.hpp>.

#include "ksubset/cuda/distillation.hpp"
#include "ksubset/cuda/esp.hpp"
#include "ksubset/cuda/gate.hpp"
#include "ksubset/cuda/parts.hpp"
#include "ksubset/cuda/quantize.hpp"
#include "ksubset/cuda/sample.hpp"
#include "ksubset/cuda/slices.hpp"
#include "ksubset/cuda/targets.hpp"
#include "ksubset/cuda/topk_loss.hpp"
