#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "ksubset/core/error.hpp"
#include "ksubset/cuda/execution.hpp"

namespace ksubset::gpu::detail {

using namespace ::ksubset::detail;

/// `sizer` is the function that tells the caller how much to bring.
inline void check_workspace(const char* function, const Execution& execution, Index bytes,
                            const char* sizer) {
  const std::size_t given = execution.workspace == nullptr ? 0 : execution.workspace_bytes;
  if (given < static_cast<std::size_t>(bytes)) {
    fail(function, "the workspace has ", given, " bytes, but must have ", bytes, " (see ", sizer,
         ")");
  }
  if (reinterpret_cast<std::uintptr_t>(execution.workspace) % 16 != 0) {
    fail(function, "the workspace must be aligned to 16 bytes");
  }
}

inline void check_cuda(const char* function, cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // It is reported here, and must not be blamed on the caller's next call.
  throw std::runtime_error(std::string(function) + ": " + cudaGetErrorString(status));
}

}  // namespace ksubset::gpu::detail
