// Sampled products on the GPU at ratio 0.5 and batch 128, timed with events as graph replays.
//   overhead: the whole sampled forward over its allowance, so that at most 1 meets the target.
//   That
//     is the dense call on half the channels, and 1.5 times a device-to-device copy that moves as
//     many bytes as norms and gather do: both operands read, and half of each read and written.
//   forward, training, matmul: the dense call or calls, over the sampled ones, so the speed-up

#include <deque>
#include <string>

#include "linalg/conv_gpu_routes.hpp"
#include "linalg/conv_layers.hpp"
#include "ratio.hpp"
#include "support/device.hpp"

namespace ksubset::bench {
namespace {

using Bytes = test::DeviceArray<std::byte>;

struct GpuPrecision {
  const char* name;
  detail::ScalarType type;
  bool tf32;
  test::Storage storage;
};

struct GpuCase {
  std::string kind;
  GpuPrecision precision;
  Design design;
  Index channels;
  Index size;
};

/// Jobs with their workspace, captured after one call has loaded their kernels.
class Replay {
 public:
  Replay(const std::vector<Job>& jobs, gpu::CudnnBackend& backend)
      : workspace_(most_bytes(jobs, backend)) {
    const auto enqueue = [&](cudaStream_t stream) {
      for (const Job& job : jobs) {
        test::enqueue_job(job, {workspace_.data(), workspace_.size(), stream}, backend);
      }
    };
    enqueue(nullptr);
    test::check(cudaDeviceSynchronize());
    graph_ = std::make_unique<test::Graph>(enqueue);
  }

  double operator()() const { return graph_->seconds_each(10); }

 private:
  static std::size_t most_bytes(const std::vector<Job>& jobs, gpu::CudnnBackend& backend) {
    std::size_t bytes = 0;
    for (const Job& job : jobs) bytes = std::max(bytes, test::gpu_workspace_bytes(job, backend));
    return bytes;
  }

  Bytes workspace_;
  std::unique_ptr<test::Graph> graph_;
};

void time_on_gpu(benchmark::State& state, const GpuCase& setup) {
  if (!test::has_gpu()) return state.SkipWithError("no GPU");
  gpu::CudnnBackend backend(setup.precision.tf32);
  std::deque<Bytes> arrays;
  const auto make = [&](const Dims& shape, bool /*is_weight*/) {
    test::Tensor host(shape, setup.precision.storage, setup.precision.type);
    host.randomise(arrays.size());
    const Bytes& array = arrays.emplace_back(shape.count() * host.element_bytes());
    test::check(cudaMemcpy(array.data(), host.data, array.size(), cudaMemcpyHostToDevice));
    return OutputTensor(array.data(), host.type, shape, host.strides);
  };

  std::vector<Job> dense;
  if (setup.kind == "matmul") {
    const Dims square{1, 1, setup.size, setup.size};
    dense = {{Pass::matmul, make(square, true), make(square, true), make(square, true)}};
  } else {
    const LayerJobs layer(128, setup.channels, setup.channels, setup.size, make);
    dense = setup.kind == "training" ? layer.all() : std::vector{layer.forward};
  }
  const Replay sampled(at_half(dense, setup.design), backend);
  if (setup.kind != "overhead") {
    const Replay whole(dense, backend);
    return compare(state, "sampled", std::cref(whole), std::cref(sampled));
  }

  const Replay half({LayerJobs(128, setup.channels / 2, setup.channels, setup.size, make).forward},
                    backend);
  const Job& job = dense.front();
  const Bytes from((job.left.shape.count() + job.right.shape.count()) * job.left.element_bytes());
  const Bytes to(from.size());
  test::Graph copy([&](cudaStream_t stream) {
    test::check(
        cudaMemcpyAsync(to.data(), from.data(), from.size(), cudaMemcpyDeviceToDevice, stream));
  });
  compare(state, "allowed", std::cref(sampled),
          [&] { return half() + 1.5 * copy.seconds_each(10); });
  state.counters["half_us"] = 1e6 * half();
}

void add_gpu_case(const GpuCase& setup) {
  const std::string label = "gpu/" + setup.kind + "/" + setup.precision.name + "/" +
                            name(setup.design) + "/" + std::to_string(setup.channels) + "x" +
                            std::to_string(setup.size);
  benchmark::RegisterBenchmark(label.c_str(), time_on_gpu, setup)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond)
      ->Iterations(15);
}

[[maybe_unused]] const bool kGpuCasesAdded = [] {
  const GpuPrecision precisions[] = {
      {"float32_nchw", detail::ScalarType::float32, false, test::Storage::nchw},
      {"tf32_nhwc", detail::ScalarType::float32, true, test::Storage::nhwc},
      {"bfloat16_nhwc", detail::ScalarType::bfloat16, false, test::Storage::nhwc}};
  for (const GpuPrecision& precision : precisions) {
    for (const Design design : kTimedDesigns) {
      for (const auto& [channels, size] : kLayers) {
        for (const char* kind : {"overhead", "forward", "training"}) {
          add_gpu_case({kind, precision, design, channels, size});
        }
      }
      add_gpu_case({"matmul", precision, design, 4096, 4096});
    }
  }
  return true;
}();

}  // namespace
}  // namespace ksubset::bench
