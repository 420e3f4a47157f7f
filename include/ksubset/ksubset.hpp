#pragma once

// Everything that runs on the CPU, but for <ksubset/linalg/dnnl_backend.hpp>, which needs oneDNN.
// The GPU functions are in <ksubset/cuda/ksubset.hpp>.

#include "ksubset/codec/delta.hpp"
#include "ksubset/codec/entropy.hpp"
#include "ksubset/codec/huffman.hpp"
#include "ksubset/codec/prune.hpp"
#include "ksubset/codec/quantize.hpp"
#include "ksubset/codec/share.hpp"
#include "ksubset/distillation/loss.hpp"
#include "ksubset/distillation/targets.hpp"
#include "ksubset/eigen.hpp"
#include "ksubset/esp/esp.hpp"
#include "ksubset/esp/partial.hpp"
#include "ksubset/linalg/eigen_backend.hpp"
#include "ksubset/linalg/matmul_error.hpp"
#include "ksubset/linalg/reference_backend.hpp"
#include "ksubset/linalg/sampled.hpp"
#include "ksubset/linalg/slices.hpp"
#include "ksubset/loss/label_rank.hpp"
#include "ksubset/loss/parts.hpp"
#include "ksubset/loss/targets.hpp"
#include "ksubset/loss/topk_loss.hpp"
#include "ksubset/sampling/estimate.hpp"
#include "ksubset/sampling/gate.hpp"
#include "ksubset/sampling/joint.hpp"
#include "ksubset/sampling/sample.hpp"
