#pragma once

// Everything that runs on the GPU. This is plain C++: link ksubset::cuda, or include
// <ksubset/cuda/implementation.cuh> in one .cu file of your own.

#include "ksubset/cuda/esp.hpp"
#include "ksubset/cuda/topk_loss.hpp"
