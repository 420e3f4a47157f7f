// The quantisers on a real GPU, and what only they promise. Their results are tested with the
// CPU's.

#include <gtest/gtest.h>

#include "codec/quantize_backend.hpp"
#include "ksubset/cuda/quantize.hpp"
#include "support/device.hpp"

namespace ksubset::test {

bool quantizers_have_gpu() { return has_gpu(); }

void encode_on_gpu(const StoredItems& x, const QuantizeOptions& options, RandomState random,
                   bool fit, Path path, Encoded& out) {
  const DeviceArray<std::byte> items(x.bytes);
  const DeviceArray<std::byte> parameters(out.parameters.bytes);
  const DeviceArray<std::uint32_t> words(out.words);
  const DeviceArray<Index> status(std::vector<Index>{0});
  const DeviceArray<std::byte> workspace(
      gpu::quantize_workspace_bytes(x.layout.rows, x.layout.cols, options));
  const AnyInput view = x.view(static_cast<const void*>(items.data()));
  if (fit) {
    gpu::quantize(view, options, out.parameters.view(parameters.data()),
                  {words.data(), words.size()}, status.data(), random,
                  {workspace.data(), workspace.size(), nullptr, path});
  } else {
    gpu::quantize_with(view, options,
                       out.parameters.view(static_cast<const void*>(parameters.data())),
                       {words.data(), words.size()}, status.data(), random, {.path = path});
  }
  out.parameters.bytes = parameters.read();
  out.words = words.read();
  out.status = status.read()[0];
}

void decode_on_gpu(const Encoded& encoded, const QuantizeOptions& options, Path path,
                   StoredItems& out) {
  const DeviceArray<std::byte> parameters(encoded.parameters.bytes);
  const DeviceArray<std::uint32_t> words(encoded.words);
  const DeviceArray<std::byte> items(out.bytes);
  gpu::dequantize({words.data(), words.size()}, options,
                  encoded.parameters.view(static_cast<const void*>(parameters.data())),
                  out.view(items.data()), {.path = path});
  out.bytes = items.read();
}

namespace {

class GpuQuantize : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "this machine has no GPU";
  }
};

TEST_F(GpuQuantize, ACapturedGraphFollowsNewItemsAndRandomState) {
  constexpr Index kItems = 100'003;
  const QuantizeOptions options{.scheme = QuantizeScheme::stochastic, .bits = 5};
  const StoredItems shape(1, kItems, ScalarType::float32);
  DeviceArray<std::byte> items(shape.bytes);
  DeviceArray<RandomState> state(1);
  const DeviceArray<float> parameters(2);
  const DeviceArray<std::uint32_t> words(packed_words(kItems, options.bits));
  const DeviceArray<Index> status(1);
  const DeviceArray<std::byte> workspace(gpu::quantize_workspace_bytes(1, kItems, options));
  Graph graph([&](cudaStream_t stream) {
    gpu::quantize(shape.view(static_cast<const void*>(items.data())), options,
                  VectorView(parameters.data(), 2), {words.data(), words.size()}, status.data(),
                  {{7, 0}, state.data()}, {workspace.data(), workspace.size(), stream});
  });
  for (const std::uint64_t step : {1, 2, 3}) {
    std::vector<double> values = normal_items(kItems, step);
    if (step == 2) values[77] = detail::kNaN;
    const StoredItems x(1, kItems, ScalarType::float32, values);
    items.write(x.bytes);
    state.write({{0, step}});
    graph.seconds_each(1);
    EXPECT_EQ(status.read()[0], step == 2 ? 77 : -1);
    if (step == 2) continue;
    EXPECT_EQ(words.read(), QuantizeBackend{}.encode(x, options, {7, step}).words);
  }
}

TEST_F(GpuQuantize, AMissingWorkspaceOrStatusWordIsAnError) {
  constexpr Index kItems = 100'000;
  const DeviceArray<float> items(kItems);
  const DeviceArray<float> parameters(2);
  const DeviceArray<std::uint32_t> words(kItems / 4);
  const DeviceArray<Index> status(1);
  const DeviceArray<std::byte> workspace(gpu::quantize_workspace_bytes(1, kItems, {}));
  const auto call = [&](Index* word, std::size_t bytes) {
    gpu::quantize(VectorView(items.data(), kItems), {}, VectorView(parameters.data(), 2),
                  {words.data(), words.size()}, word, {}, {workspace.data(), bytes});
  };
  EXPECT_THROW(call(status.data(), workspace.size() - 1), std::invalid_argument);
  EXPECT_THROW(call(nullptr, workspace.size()), std::invalid_argument);
}

}  // namespace
}  // namespace ksubset::test
