#pragma once

#include <dlfcn.h>

#include "ksubset/linalg/detail/dnnl_plan.hpp"
#include "ksubset/linalg/detail/plan_cache.hpp"
#include "ksubset/linalg/direct_backend.hpp"

// Link ksubset::dnnl for this header. It takes oneDNN 2 or 3.

namespace ksubset {
namespace detail {

/// While one lives, oneDNN uses this many threads for the calling thread, if it runs on OpenMP. The
/// runtime is looked up as oneDNN's own calls are, so it is the same one whatever compiled this.
class DnnlThreads {
 public:
  explicit DnnlThreads(int threads) {
    static const auto get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
    static const auto set = reinterpret_cast<Set>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
    if (get == nullptr || set == nullptr) return;
    before_ = get();
    set_ = set;
    set(threads);
  }
  DnnlThreads(const DnnlThreads&) = delete;
  DnnlThreads& operator=(const DnnlThreads&) = delete;
  ~DnnlThreads() {
    if (set_ != nullptr) set_(before_);
  }

 private:
  using Set = void (*)(int);

  Set set_ = nullptr;
  int before_ = 1;
};

inline const Backend& shared_direct_backend() {
  static const DirectBackend backend;
  return backend;
}

}  // namespace detail

/// oneDNN. Keep one for many calls, since it keeps the primitives. They run on as many of oneDNN's
/// own threads as the executor has; their last bits may depend on that count, and they allocate.
class DnnlBackend final : public Backend {
 public:
  /// `others` takes what oneDNN lacks or is slow at: double, groups of fewer than 16 channels, and
  /// negative strides. It must outlive this.
  explicit DnnlBackend(const Backend& others = detail::shared_direct_backend()) : others_(others) {}
  explicit DnnlBackend(const Backend&& others) = delete;

  [[nodiscard]] bool gathers(const detail::ConvCall& call,
                             const Execution& execution) const override {
    if (!suits(call, execution)) return others_.gathers(call, execution);
    if (call.pass != detail::ConvPass::forward || call.shape.groups != 1 ||
        detail::is_matrix_product(call)) {
      return false;
    }
    const auto plan = plan_for(call, execution);
    return plan && plan->gathers();
  }

  [[nodiscard]] Index scratch_bytes(const detail::ConvCall& call,
                                    const Execution& execution) const override {
    if (!suits(call, execution)) return others_.scratch_bytes(call, execution);
    if (detail::gemm_form(call)) return 0;
    const auto plan = plan_for(call, execution);
    return plan ? plan->scratch_bytes(call) : others_.scratch_bytes(call, execution);
  }

  void run(const detail::ConvCall& call, const Execution& execution, void* scratch) const override {
    if (!suits(call, execution)) return others_.run(call, execution, scratch);
    const detail::DnnlThreads threads(thread_count(execution));
    if (const auto form = detail::gemm_form(call)) return multiply(*form);
    const auto plan = plan_for(call, execution);
    return plan ? plan->run(call, execution, scratch) : others_.run(call, execution, scratch);
  }

 private:
  static int thread_count(const Execution& execution) {
    return execution.executor != nullptr ? detail::greater(execution.executor->threads(), 1) : 1;
  }

  static bool suits(const detail::ConvCall& call, const Execution& execution) {
    const detail::ConvShape& shape = call.shape;
    for (const InputTensor& tensor : {call.left, call.right, InputTensor(call.result)}) {
      for (int axis = 0; axis < 4; ++axis) {
        if (tensor.shape[axis] > 1 && tensor.strides[axis] <= 0) return false;
      }
    }
    // oneDNN too makes a padded copy, however large the padding.
    if (!detail::ConvDriver::suits(call)) return false;
    return call.left.type == detail::ScalarType::float32 && execution.path != Path::general &&
           (shape.groups == 1 || detail::lesser(shape.group_inputs(), shape.group_outputs()) >= 16);
  }

  static void multiply(const detail::GemmForm& form) {
    const dnnl_status_t status =
        dnnl_sgemm(form.a.transposed ? 'T' : 'N', form.b.transposed ? 'T' : 'N', form.m, form.n,
                   form.k, 1, static_cast<const float*>(form.a.data), form.a.pitch,
                   static_cast<const float*>(form.b.data), form.b.pitch, 0,
                   static_cast<float*>(form.c), form.c_pitch);
    dnnl::error::wrap_c_api(status, "matmul: oneDNN's sgemm failed");
  }

  /// Null if oneDNN has no primitive for the call.
  [[nodiscard]] std::shared_ptr<const detail::DnnlPlan> plan_for(detail::ConvCall call,
                                                                 const Execution& execution) const {
    if (call.picked.index != nullptr) {
      call.left.shape.c = call.shape.input.c = call.picked.count;
      call.right.shape.c = call.shape.weight.c = call.picked.count;
    }
    return plans_.find(call, thread_count(execution), [&] {
      const detail::DnnlThreads threads(thread_count(execution));
      try {
        return std::make_shared<detail::DnnlPlan>(call, engine_);
      } catch (const dnnl::error& error) {
        if (error.status == dnnl_out_of_memory) throw;
        return std::shared_ptr<detail::DnnlPlan>();
      }
    });
  }

  const Backend& others_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  mutable detail::PlanCache<detail::DnnlPlan> plans_;
};

}  // namespace ksubset
