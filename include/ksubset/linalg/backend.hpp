#pragma once

#include "ksubset/core/execution.hpp"
#include "ksubset/linalg/detail/conv_call.hpp"

namespace ksubset {

/// What does the dense arithmetic of a CPU product: DirectBackend, EigenBackend, DnnlBackend or
/// ReferenceBackend. One may serve several threads at once. Its members are for the library alone.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // In all of these the call is checked, not empty, and in float or double, and the path resolved.

  /// Whether it reads the call's picked slices where they lie. Otherwise they are gathered for it.
  [[nodiscard]] virtual bool gathers(const detail::ConvCall& call,
                                     const Execution& execution) const = 0;
  [[nodiscard]] virtual Index scratch_bytes(const detail::ConvCall& call,
                                            const Execution& execution) const = 0;
  /// Must not use the execution's workspace, which holds `scratch` and perhaps the operands.
  virtual void run(const detail::ConvCall& call, const Execution& execution,
                   void* scratch) const = 0;
};

}  // namespace ksubset
