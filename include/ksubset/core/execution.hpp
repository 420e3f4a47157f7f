#pragma once

#include "ksubset/core/executor.hpp"
#include "ksubset/core/path.hpp"
#include "ksubset/core/workspace.hpp"

namespace ksubset {

/// How a CPU call runs. Results have the same bits with any executor and workspace.
struct Execution {
  /// Shares the rows among threads. With none, the caller's thread does them all.
  Executor* executor = nullptr;
  /// With none, the call allocates its scratch memory and frees it again.
  Workspace* workspace = nullptr;
  Path path = Path::best;
};

}  // namespace ksubset
