#pragma once

#include "ksubset/linalg/backend.hpp"
#include "ksubset/linalg/detail/conv_driver.hpp"
#include "ksubset/linalg/detail/narrow_conv.hpp"
#include "ksubset/linalg/reference_backend.hpp"

namespace ksubset {

/// The library's own SIMD kernels, chosen at run time, which need no other library and no compiler
/// flag. Results have the same bits with any executor. Path::general runs the reference.
///
/// Each pass is a matrix product over tables of offsets into a padded copy of the image, so neither
/// patches nor sampled slices are written out. Channels-last depthwise layers with small filters
/// are walked in place, with no copy.
class DirectBackend : public Backend {
 public:
  [[nodiscard]] bool gathers(const detail::ConvCall& call,
                             const Execution& execution) const override {
    return is_tuned(call, execution);
  }

  [[nodiscard]] Index scratch_bytes(const detail::ConvCall& call,
                                    const Execution& execution) const override {
    if (!is_tuned(call, execution)) return 0;
    if (const Path path = narrow_path(call, execution); path != Path::general) {
      return detail::NarrowConv(call, execution.executor, path).scratch_bytes();
    }
    return detail::ConvDriver(call, execution, multiply(call.left.type)).scratch_bytes();
  }

  void run(const detail::ConvCall& call, const Execution& execution, void* scratch) const override {
    if (!is_tuned(call, execution)) return detail::reference_conv(call);
    if (const Path path = narrow_path(call, execution); path != Path::general) {
      return detail::NarrowConv(call, execution.executor, path).run(scratch);
    }
    detail::ConvDriver(call, execution, multiply(call.left.type)).run(scratch);
  }

 private:
  static bool is_tuned(const detail::ConvCall& call, const Execution& execution) {
    return execution.path != Path::general && detail::ConvDriver::suits(call);
  }

  [[nodiscard]] Path narrow_path(const detail::ConvCall& call, const Execution& execution) const {
    return detail::NarrowConv::path_for(call, execution.path, multiply(call.left.type) == nullptr);
  }

  [[nodiscard]] virtual detail::ConvDriver::Multiply multiply(detail::ScalarType /*type*/) const {
    return nullptr;
  }
};

}  // namespace ksubset
