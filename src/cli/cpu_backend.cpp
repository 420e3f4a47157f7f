#include "cli/backend.hpp"
#include "ksubset/loss/label_rank.hpp"
#include "ksubset/loss/topk_loss.hpp"

namespace ksubset::cli {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const LossOptions& options, Executor& executor)
      : options_(options), executor_(executor) {}

  /// Small enough to be still in the cache when the reader has filled it.
  [[nodiscard]] Index block_bytes() const override { return Index{executor_.threads()} << 20; }
  void run(const LossBlock<float>& block) override { solve(block); }
  void run(const LossBlock<double>& block) override { solve(block); }

 private:
  template <class T>
  void solve(const LossBlock<T>& block) {
    topk_loss(block.scores, block.target, options_,
              {.per_row = block.loss, .gradient = block.gradient}, {&executor_, &workspace_});
    rank_on_cpu(block, executor_);
  }

  LossOptions options_;
  Executor& executor_;
  Workspace workspace_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const LossOptions& options, Executor& executor) {
  return std::make_unique<CpuBackend>(options, executor);
}

template <class T>
void rank_on_cpu(const LossBlock<T>& block, Executor& executor) {
  label_rank(block.scores, block.target, block.rank, {.executor = &executor});
}

template void rank_on_cpu(const LossBlock<float>&, Executor&);
template void rank_on_cpu(const LossBlock<double>&, Executor&);

}  // namespace ksubset::cli
