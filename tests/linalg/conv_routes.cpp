#include "conv_routes.hpp"

#include <cmath>

#include "ksubset/linalg/matmul_error.hpp"
#include "ksubset/linalg/sampled.hpp"

#if KSUBSET_TEST_EIGEN
#include "ksubset/linalg/eigen_backend.hpp"
#endif
#if KSUBSET_TEST_DNNL
#include "ksubset/linalg/dnnl_backend.hpp"
#endif

namespace ksubset::test {
namespace {

Outcome outcome_of(MatrixView<const Index> index, MatrixView<const double> scale, double error) {
  Outcome outcome{{}, {}, error};
  for (Index group = 0; group < index.rows; ++group) {
    outcome.index.emplace_back(index.row(group).data, index.row(group).data + index.cols);
    outcome.scale.emplace_back(scale.row(group).data, scale.row(group).data + scale.cols);
  }
  return outcome;
}

class CpuRoute final : public Route {
 public:
  CpuRoute(std::unique_ptr<Backend> backend, Path path)
      : backend_(std::move(backend)), path_(path) {}

  Outcome run(const Job& job, Executor* executor) override {
    const auto& [pass, left, right, result, options, bias, sampling, random, wants_error] = job;
    const Execution how{executor, &workspace_, path_};
    const Backend& on = *backend_;
    if (!sampling) {
      if (pass == Pass::forward) conv2d(left, right, as_matrix(bias), result, options, how, on);
      if (pass == Pass::grad_input) conv2d_grad_input(left, right, result, options, how, on);
      if (pass == Pass::grad_weight) conv2d_grad_weight(left, right, result, options, how, on);
      if (pass == Pass::grad_bias) conv2d_grad_bias(left, as_matrix(result), how);
      if (pass == Pass::matmul)
        matmul(as_matrix(left), as_matrix(right), as_matrix(result), how, on);
      return {};
    }
    double error = 0;
    if (pass == Pass::forward) {
      sampled_conv2d(left, right, as_matrix(bias), result, options, *sampling, random, &picks_, how,
                     on);
    } else if (pass == Pass::grad_input) {
      sampled_conv2d_grad_input(left, right, result, options, *sampling, random, &picks_, how, on);
    } else if (pass == Pass::grad_weight) {
      sampled_conv2d_grad_weight(left, right, result, options, *sampling, random, &picks_, how, on);
    } else {
      sampled_matmul(as_matrix(left), as_matrix(right), as_matrix(result), *sampling, random,
                     {&picks_, wants_error ? &error : nullptr}, how, on);
    }
    return outcome_of(picks_.index(), picks_.scale(), error);
  }

 private:
  std::unique_ptr<Backend> backend_;
  Path path_;
  Workspace workspace_;
  Picks picks_;
};

template <class Visit>
void each_item(const Dims& shape, Visit visit) {
  for (Index n = 0; n < shape.n; ++n) {
    for (Index c = 0; c < shape.c; ++c) {
      for (Index h = 0; h < shape.h; ++h) {
        for (Index w = 0; w < shape.w; ++w) visit(n, c, h, w);
      }
    }
  }
}

}  // namespace
}  // namespace ksubset::test

#if KSUBSET_TEST_CUDNN
#include "conv_gpu_routes.inc"
#endif

namespace ksubset::test {

std::unique_ptr<Route> make_route(const std::string& route) {
  const auto on = [](std::unique_ptr<Backend> backend, Path path = Path::best) {
    return std::make_unique<CpuRoute>(std::move(backend), path);
  };
  for (const Path path : {Path::best, Path::general, Path::portable, Path::avx2, Path::avx512}) {
    if (route == name(path) && supported(path)) return on(std::make_unique<DirectBackend>(), path);
  }
  if (route == "reference") return on(std::make_unique<ReferenceBackend>(), Path::general);
#if KSUBSET_TEST_EIGEN
  if (route == "eigen") return on(std::make_unique<EigenBackend>());
#endif
#if KSUBSET_TEST_DNNL
  if (route == "dnnl") return on(std::make_unique<DnnlBackend>());
#endif
#if KSUBSET_TEST_CUDNN
  if (route == "device_code") return std::make_unique<DeviceCodeRoute>();
  if (route == "cuda" && has_gpu()) return std::make_unique<GpuRoute>();
#endif
  return nullptr;
}

double exact_error(const Job& job) {
  return sampled_matmul_error(as_matrix(job.left), as_matrix(job.right),
                              job.sampling.value_or(Sampling{}));
}

Tensor::Tensor(const Dims& sizes, Storage storage, detail::ScalarType scalar) {
  const bool gaps = storage == Storage::cropped || storage == Storage::reversed;
  const Dims whole = gaps ? Dims{sizes.n, sizes.c + 1, sizes.h + 2, sizes.w + 3} : sizes;
  const bool last = storage == Storage::nhwc || storage == Storage::reversed;
  // All ones is a NaN in every type.
  memory_ = std::make_shared<std::vector<std::byte>>(whole.count() * detail::bytes_of(scalar),
                                                     std::byte{0xff});
  data = memory_->data();
  type = scalar;
  shape = sizes;
  strides = detail::packed_strides(whole, last ? TensorLayout::nhwc : TensorLayout::nchw);
  if (gaps && sizes.count() != 0) data = address(offset(0, 1, 1, 2));
  if (storage == Storage::reversed && sizes.count() != 0) {
    data = address(offset(0, 0, sizes.h - 1, sizes.w - 1));
    strides.h = -strides.h;
    strides.w = -strides.w;
  }
}

Tensor& Tensor::assign(const std::vector<double>& items) {
  std::size_t i = 0;
  each_item(shape, [&](auto... at) { set(at..., items[i++ % items.size()]); });
  return *this;
}

Tensor& Tensor::randomise(std::uint64_t seed) {
  std::uint64_t position = 0;
  each_item(shape, [&](auto... at) {
    set(at..., static_cast<double>(detail::philox(seed, 0, position++).word[0] % 7) - 3);
  });
  return *this;
}

std::vector<double> Tensor::values() const {
  std::vector<double> items;
  each_item(shape, [&](auto... at) { items.push_back(get(at...)); });
  return items;
}

Index Tensor::written() const {
  const AnyInput all = InputTensor(memory_->data(), type, {}, {}).elements();
  Index count = 0;
  for (Index i = 0; i < std::ssize(*memory_) / element_bytes(); ++i) {
    count += std::isnan(all.load(i)) ? 0 : 1;
  }
  return count;
}

}  // namespace ksubset::test
