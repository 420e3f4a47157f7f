// Sampled products on the CPU at ratio 0.5, each in turn with its baseline on the same back end.
//   overhead: the whole sampled forward, over the dense call on half the input channels
//   forward, training, matmul: the dense call or calls, over the sampled ones, so the speed-up

#include <deque>
#include <string>

#include "linalg/conv_layers.hpp"
#include "ratio.hpp"

namespace ksubset::bench {
namespace {

using test::Storage;
using test::Tensor;

struct CpuCase {
  std::string kind;
  const char* route;
  Design design;
  Storage storage;
  Index channels;
  Index size;
  int threads;
};

void time_on_cpu(benchmark::State& state, const CpuCase& setup) {
  const auto route = test::make_route(setup.route);
  if (route == nullptr) return state.SkipWithError("this build lacks the back end");
  ThreadPool pool(setup.threads);
  std::deque<Tensor> tensors;
  const auto make = [&](const Dims& shape, bool is_weight) -> OutputTensor {
    return tensors.emplace_back(shape, is_weight ? Storage::nchw : setup.storage)
        .randomise(tensors.size());
  };
  const auto timed = [&](std::vector<Job> jobs) {
    return [&, jobs = std::move(jobs)]() mutable {
      return seconds_of([&] {
        for (Job& job : jobs) {
          ++job.random.stream;
          route->run(job, setup.threads > 1 ? &pool : nullptr);
        }
      });
    };
  };

  std::vector<Job> dense;
  if (setup.kind == "matmul") {
    const Dims square{1, 1, setup.size, setup.size};
    dense = {{Pass::matmul, make(square, true), make(square, true), make(square, true)}};
  } else {
    const LayerJobs layer(8, setup.channels, setup.channels, setup.size, make);
    dense = setup.kind == "training" ? layer.all() : std::vector{layer.forward};
  }
  const auto sampled = timed(at_half(dense, setup.design));
  if (setup.kind != "overhead") return compare(state, "sampled", timed(dense), sampled);
  const LayerJobs half(8, setup.channels / 2, setup.channels, setup.size, make);
  compare(state, "half", sampled, timed({half.forward}));
}

void add_cpu_case(const CpuCase& setup, int iterations) {
  const std::string label = "cpu/" + setup.kind + "/" + setup.route + "/" + name(setup.design) +
                            (setup.storage == Storage::nchw ? "/nchw/" : "/nhwc/") +
                            std::to_string(setup.channels) + "x" + std::to_string(setup.size) +
                            "/threads:" + std::to_string(setup.threads);
  benchmark::RegisterBenchmark(label.c_str(), time_on_cpu, setup)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond)
      ->Iterations(iterations);
}

[[maybe_unused]] const bool kCpuCasesAdded = [] {
  for (const int threads : {1, 2}) {
    for (const char* route : {"best", "dnnl", "eigen"}) {
      for (const Design design : kTimedDesigns) {
        for (const auto& [channels, size] : kLayers) {
          add_cpu_case({"overhead", route, design, Storage::nchw, channels, size, threads}, 21);
          add_cpu_case({"overhead", route, design, Storage::nhwc, channels, size, threads}, 21);
          add_cpu_case({"forward", route, design, Storage::nchw, channels, size, threads}, 9);
          add_cpu_case({"training", route, design, Storage::nchw, channels, size, threads}, 5);
        }
        add_cpu_case({"matmul", route, design, Storage::nchw, 4096, 4096, threads}, 3);
      }
    }
  }
  return true;
}();

}  // namespace
}  // namespace ksubset::bench
