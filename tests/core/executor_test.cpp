#include "ksubset/core/executor.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "support/cases.hpp"

namespace ksubset::test {
namespace {

struct Tally {
  std::array<std::atomic<int>, 50> runs{};
  std::array<std::atomic<int>, 3> busy{};
  std::atomic<int> clashes = 0;

  static void task(void* context, Index task, int worker) {
    auto& self = *static_cast<Tally*>(context);
    if (self.busy.at(worker)++ != 0) ++self.clashes;
    ++self.runs.at(task);
    std::this_thread::yield();
    --self.busy.at(worker);
  }
};

TEST(ThreadPool, RunsEachTaskOnceEvenForSeveralCallers) {
  ThreadPool pool(3);
  Tally tally;
  const auto call = [&] {
    for (int round = 0; round < 100; ++round) pool.run(50, Tally::task, &tally);
  };
  std::thread other(call);
  call();
  other.join();
  EXPECT_EQ(std::count(tally.runs.begin(), tally.runs.end(), 200), 50);
  EXPECT_EQ(tally.clashes, 0);
}

TEST(ThreadPool, PassesAnExceptionOnAndStaysUsable) {
  ThreadPool pool(3);
  Tally tally;
  EXPECT_THROW(pool.run(51, Tally::task, &tally), std::out_of_range);
  Tally fresh;
  pool.run(50, Tally::task, &fresh);
  EXPECT_EQ(std::count(fresh.runs.begin(), fresh.runs.end(), 1), 50);
  EXPECT_ERROR(ThreadPool(0), "threads is 0");
}

TEST(Threads, GiveTheSameBits) {
  Random random(40);
  const Index shapes[][3] = {{1001, 50, 5}, {150, 700, 5}, {40, 3000, 20}};
  for (const char* path : {"best", "general"}) {
    for (const auto& [rows, n, k] : shapes) {
      const Matrix scores(kFloat, make_rows(random, rows, n, Pattern::spread_10));
      const std::vector<Index> target(rows, 3);
      const LossResult expected = fused_loss(*make_backend(path), scores, target, {.k = k});
      for (const int threads : {2, 5}) {
        const LossResult result =
            fused_loss(*make_backend(path, threads), scores, target, {.k = k});
        EXPECT_EQ(result.loss, expected.loss);
        EXPECT_TRUE(result.gradient.bytes() == expected.gradient.bytes());
      }
    }
  }
}

}  // namespace
}  // namespace ksubset::test
