#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <vector>

#include "ksubset/core/half.hpp"

namespace ksubset::bench {

template <class Work>
double seconds_of(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

/// Runs two things in turn, so that both meet the same machine, and reports their median times and
/// the first over the second. Each returns the seconds that it took. Register with UseManualTime.
template <class Subject, class Baseline>
void compare(benchmark::State& state, const char* baseline_name, Subject subject,
             Baseline baseline) {
  subject();
  baseline();
  std::vector<double> own;
  std::vector<double> other;
  for ([[maybe_unused]] auto iteration : state) {
    other.push_back(baseline());
    own.push_back(subject());
    state.SetIterationTime(own.back());
  }
  state.counters["us"] = 1e6 * median(own);
  state.counters[std::string(baseline_name) + "_us"] = 1e6 * median(other);
  state.counters["ratio"] = median(own) / median(other);
}

/// Normal scores, and uniform labels.
template <class T>
struct Problem {
  std::vector<T> scores;
  std::vector<Index> target;

  Problem(Index rows, Index cols, double spread) : scores(rows * cols), target(rows) {
    std::mt19937_64 random(1);
    std::normal_distribution<float> normal(0, static_cast<float>(spread));
    // Drawing is slow, so large batches repeat a prime number of draws: no two rows are alike.
    constexpr std::size_t kDraws = 2097169;
    for (std::size_t i = 0; i < scores.size(); ++i)
      scores[i] = i < kDraws ? detail::convert<T>(normal(random)) : scores[i - kDraws];
    for (Index& label : target) label = static_cast<Index>(random() % cols);
  }
};

}  // namespace ksubset::bench
