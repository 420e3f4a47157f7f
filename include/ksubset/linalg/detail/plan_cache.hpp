#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "ksubset/linalg/detail/conv_call.hpp"

namespace ksubset::detail {

/// What another library has prepared for the calls seen last. Threads may share one.
template <class Plan>
class PlanCache {
 public:
  /// The plan for calls with these shapes, strides and type, and the same `variant`. `make` returns
  /// it as a shared pointer if there is none yet.
  template <class Make>
  std::shared_ptr<const Plan> find(const ConvCall& call, Index variant, Make make) {
    const Key key{call.pass,  call.left.type,    call.bias.given(),  variant,
                  call.shape, call.left.strides, call.right.strides, call.result.strides};
    const std::lock_guard lock(mutex_);
    for (const auto& [known, plan] : plans_) {
      if (known == key) return plan;
    }
    if (plans_.size() == kMostPlans) plans_.pop_back();
    return plans_.emplace_front(key, make()).second;
  }

 private:
  static constexpr std::size_t kMostPlans = 512;

  struct Key {
    ConvPass pass;
    ScalarType type;
    bool biased;
    Index variant;
    ConvShape shape;
    Dims left, right, result;

    bool operator==(const Key&) const = default;
  };

  std::mutex mutex_;
  std::deque<std::pair<Key, std::shared_ptr<const Plan>>> plans_;
};

}  // namespace ksubset::detail
