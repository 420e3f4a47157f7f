// float32 against the long double oracle, over sizes, temperatures and kinds of row. The default
// tests draw from the grid; DISABLED_WholeGrid runs all of it and prints the table in the docs.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>

#include "support/cases.hpp"

namespace ksubset::test {
namespace {

struct Point {
  Index n;
  Index k;
  double tau;
  Pattern pattern;
};

std::vector<Point> grid() {
  std::vector<Point> points;
  for (const Index n : {2, 3, 10, 33, 100, 384, 1000, 32768, 131072}) {
    std::vector<Index> ks{1, 2, 5, 8, 9, 20, 100};
    if (n <= 100) ks.insert(ks.end(), {n / 2, n - 2, n - 1, n});
    std::sort(ks.begin(), ks.end());
    ks.erase(std::unique(ks.begin(), ks.end()), ks.end());
    for (const Index k : ks) {
      if (k < 1 || k > n) continue;
      for (const double tau : {1e-4, 1e-2, 0.1, 1.0, 10.0}) {
        for (const Pattern pattern : all_patterns()) points.push_back({n, k, tau, pattern});
      }
    }
  }
  return points;
}

struct Errors {
  double loss = 0;
  double gradient = 0;
  double marginals = 0;
};

class Trial {
 public:
  Trial(Random& random, const Point& point)
      : point_(point),
        row_(make_row(random, point.n, point.pattern, point.k)),
        options_{.k = point.k, .tau = point.tau} {
    // Any label; or one near rank k, where the loss bends, with and without a margin.
    std::vector<Index> order(point.n);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return row_[a] > row_[b]; });
    const Index choice = below(random, 3);
    label_ = order[below(random, choice == 0 ? point.n : std::min(point.n, 2 * point.k))];
    options_.alpha = choice == 1 ? 0 : 1;
    loss_ = exact_smooth_loss(row_, label_, options_);
    for (const double score : row_)
      x_.push_back(static_cast<float>(score / (static_cast<double>(point.k) * point.tau)));
    marginals_ = exact_log_esp(x_, point.k).gradient;
  }

  /// Checks the bounds, and raises `worst`.
  void run(Backend& backend, Errors& worst) const {
    const Matrix scores(kFloat, {row_});
    Errors errors;
    for (const LossResult& result : {fused_loss(backend, scores, {label_}, options_),
                                     staged_loss(backend, scores, {label_}, options_)}) {
      const double size = loss_.value < kInf ? std::max(1.0, loss_.value) : 1;
      errors.loss = std::max(errors.loss, largest_error({result.loss}, {loss_.value}) / size);
      if (norm(loss_.gradient) >= 1e-20) {
        errors.gradient =
            std::max(errors.gradient, relative_error(result.gradient.row(0), loss_.gradient));
      } else {
        EXPECT_LT(norm(result.gradient.row(0)), 2e-20);
      }
    }
    errors.marginals =
        largest_error(marginals_of(backend, Matrix(kFloat, {x_}), point_.k).row(0), marginals_);
    EXPECT_TRUE(errors.loss <= 1e-5 && errors.gradient <= 1e-5 && errors.marginals <= 2e-6)
        << name(point_.pattern) << " n=" << point_.n << " k=" << point_.k << " tau=" << point_.tau
        << ": loss " << errors.loss << ", gradient " << errors.gradient << ", marginals "
        << errors.marginals;
    worst = {std::max(worst.loss, errors.loss), std::max(worst.gradient, errors.gradient),
             std::max(worst.marginals, errors.marginals)};
  }

 private:
  Point point_;
  Doubles row_;
  LossOptions options_;
  Index label_ = 0;
  Exact loss_;
  Doubles x_;
  Doubles marginals_;
};

using Accuracy = OnEveryPath;

TEST_P(Accuracy, HoldsOnASampleOfTheGrid) {
  Random random(20);
  Errors worst;
  for (const Point& point : grid()) {
    // A point's cost grows with n * k, so costly ones are drawn more rarely.
    if (below(random, 4 + point.n * (point.k + 10) / 12000) == 0)
      Trial(random, point).run(*backend, worst);
  }
  EXPECT_GT(worst.gradient, 0) << "nothing was compared";
}

KSUBSET_ON_EVERY_PATH(Accuracy);

TEST(AccuracyTable, DISABLED_WholeGrid) {
  std::map<std::string, std::unique_ptr<Backend>> backends;
  const char* only = std::getenv("KSUBSET_PATHS");
  for (const std::string& path : backend_names()) {
    if (only != nullptr &&
        ("," + std::string(only) + ",").find("," + path + ",") == std::string::npos)
      continue;
    if (auto backend = make_backend(path)) backends[path] = std::move(backend);
  }
  Random random(21);
  std::map<std::pair<std::string, Index>, Errors> worst;
  const std::vector<Point> points = grid();
  for (const Point& point : points) {
    const Trial trial(random, point);
    for (const auto& [path, backend] : backends)
      trial.run(*backend, worst[{path, std::max<Index>(point.n, 384)}]);
  }
  std::printf("%zu points\n| path | n up to | loss | gradient | marginals |\n", points.size());
  for (const auto& [key, errors] : worst) {
    std::printf("| %s | %d | %.1e | %.1e | %.1e |\n", key.first.c_str(),
                static_cast<int>(key.second), errors.loss, errors.gradient, errors.marginals);
  }
}

}  // namespace
}  // namespace ksubset::test
