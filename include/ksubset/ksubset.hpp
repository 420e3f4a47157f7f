#pragma once

// Everything that runs on the CPU. The GPU functions are in <ksubset/cuda/ksubset.hpp>.

#include "ksubset/eigen.hpp"
#include "ksubset/esp/esp.hpp"
#include "ksubset/loss/label_rank.hpp"
#include "ksubset/loss/topk_loss.hpp"
