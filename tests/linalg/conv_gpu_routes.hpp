#pragma once

#include "ksubset/cuda/cudnn.hpp"
#include "linalg/conv_routes.hpp"

// A Job whose tensors are in device memory.

namespace ksubset::test {

std::size_t gpu_workspace_bytes(const Job& job, gpu::CudnnBackend& backend);
gpu::Picks enqueue_job(const Job& job, const gpu::Execution& how, gpu::CudnnBackend& on,
                       double* error = nullptr);

}  // namespace ksubset::test
