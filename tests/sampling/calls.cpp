#include "sampling/calls.hpp"

#include <random>

#include "ksubset/esp/esp.hpp"
#include "ksubset/sampling/joint.hpp"
#include "ksubset/sampling/sample.hpp"

#ifdef KSUBSET_TEST_CUDA
#include "support/device.hpp"
#endif

namespace ksubset::test {
namespace {

Path path_named(const std::string& backend) {
  for (const Path path : {Path::portable, Path::avx2, Path::avx512}) {
    if (backend == name(path)) return path;
  }
  return Path::best;
}

}  // namespace

AnyInput Request::view(const void* data) const {
  AnyInput shape = weights.in();
  shape.data = data;
  shape.rows = rows();
  if (copies > 0) shape.row_stride = 0;
  return shape;
}

SampleOptions Request::options_with(const Index* own_counts) const {
  SampleOptions all = options;
  if (!counts.empty()) all.counts = {own_counts, std::ssize(counts)};
  return all;
}

Answer::Answer(const Request& request)
    : width(request.call == SamplingCall::probabilities
                ? request.weights.cols()
                : sample_width(request.options.design, request.weights.cols(), request.options.k)),
      index(request.rows() * detail::greater<Index>(width, 0), -7),
      probability(index.size(), -7),
      scale(probability),
      size(request.rows(), -7) {}

SampleOutputs Answer::outputs(Index* indices, double* chances, double* scales, Index* sizes) const {
  const Index rows = std::ssize(size);
  return {MatrixView(indices, rows, width),
          MatrixView(chances, rows, width),
          MatrixView(scales, rows, width),
          {sizes, rows}};
}

bool can_ask(const std::string& backend) {
#ifdef KSUBSET_TEST_CUDA
  if (backend == "cuda") return has_gpu();
#endif
  return backend != "cuda" && supported(path_named(backend));
}

Answer ask(const std::string& backend, const Request& request) {
#ifdef KSUBSET_TEST_CUDA
  if (backend == "cuda") return ask_cuda(request);
#endif
  if (backend == "device_code") return ask_device_code(1, 1, request);
  if (backend == "device_block") return ask_device_code(4, 1, request);
  if (backend == "device_group") return ask_device_code(2, 3, request);
  ThreadPool pool(backend == "threads" ? 3 : 1);
  const Execution execution{&pool, nullptr, path_named(backend)};
  AnyInput weights = request.view(request.weights.in().data);
  const SampleOptions options = request.options_with(request.counts.data());
  Answer answer(request);
  const SampleOutputs outputs = answer.outputs();
  if (request.call == SamplingCall::logits) {
    sample_logits(weights, Request::size_in(options), request.state, outputs, execution);
  } else if (request.call == SamplingCall::probabilities) {
    inclusion_probabilities(weights, options, outputs.probability, execution);
  } else if (request.call == SamplingCall::adaptive) {
    adaptive_count(weights, request.adaptive, answer.size, execution);
  } else if (backend == "prepared") {
    weights.rows = 1;
    Sampler(weights, options).draw(request.state, outputs);
  } else {
    sample(weights, options, request.state, outputs, execution);
  }
  return answer;
}

Doubles joint_of(const Doubles& weights, const SampleOptions& options, const Indices& items) {
  const Index size = items.empty() ? std::ssize(weights) : std::ssize(items);
  Doubles joint(size * size, kNaN);
  joint_probabilities(weights, options, MatrixView(joint.data(), size, size),
                      items.empty() ? VectorView<const Index>() : items);
  return joint;
}

Doubles esp_marginals(const Doubles& logits, Index k) {
  const Index n = std::ssize(logits);
  Doubles out(n);
  marginals(MatrixView(logits.data(), 1, n), k, MatrixView(out.data(), 1, n),
            {.path = Path::general});
  return out;
}

Doubles fitted_marginals(const Doubles& weights, Index k) {
  using namespace detail;
  const Index n = std::ssize(weights);
  Workspace memory;
  const WeightRow row(InputRows(weights), 0, nullptr, best_path(), {});
  const Trials<double> trials =
      make_in(memory, [&](Arena& arena) {
        return TrialFit<>(arena, n);
      }).fit(row, solve_inclusion(row, n, row.stats(), k, 0), k, best_path());
  Doubles odds;
  for (const double rare : std::span(trials.rare, n)) {
    const double logit = std::log(std::abs(rare) / (1 - std::abs(rare)));
    odds.push_back(std::signbit(rare) ? std::min(-logit, 700.0) : logit);
  }
  return esp_marginals(odds, k);
}

Indices coarse_draw(Design design, const Doubles& weights, Index k, RandomState state) {
  using namespace detail;
  const Index n = std::ssize(weights);
  const WeightRow row(InputRows(weights), 0, nullptr, best_path(), {});
  Indices starts(CumulativeWeights::table_size(n));
  const CumulativeWeights cumulative(row, solve_inclusion(row, n, row.stats(), k, 0),
                                     Index{1} << 58, starts.data());
  std::vector<ItemId> items(k);
  if (design == Design::systematic) {
    list_systematic(row, cumulative, k, {state, 0}, items.data());
  } else {
    list_pivotal(row, cumulative, k, {state, 0}, items.data());
  }
  return {items.begin(), items.end()};
}

Indices race_from(Index candidates, const Doubles& weights, Index k, RandomState state) {
  using namespace detail;
  const Index n = std::ssize(weights);
  std::vector<Key> memory(3 * n);
  Arena arena(memory.data());
  const SampleScratch scratch(arena, {}, n, n, n);
  const WeightRow row(InputRows(weights), 0, nullptr, best_path(), {});
  const RowProblem<WeightRow> problem{row, row.stats(), Design::successive, n, k, 0};
  const Race<Design::successive> race{problem.inclusion(candidates)};
  const auto drawn = draw_earliest(problem, race, {state, 0}, scratch);
  return {drawn.items, drawn.items + k};
}

Doubles random_weights(Spread spread, Index n, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Doubles weights(n);
  for (Index i = 0; i < n; ++i) {
    const double u = detail::open_unit(random());
    const double bell = std::log(u / (1 - u));
    const double all[] = {0.1 + u,
                          std::exp(std::clamp(1.5 * bell, -30.0, 30.0)),
                          std::exp(160 * (u - 0.5)),
                          std::exp2(-static_cast<double>(i % 120)),
                          std::ceil(3 * u),
                          i % 2 == 0 ? u : 0};
    weights[i] = static_cast<float>(all[static_cast<int>(spread)]);
  }
  return weights;
}

}  // namespace ksubset::test
