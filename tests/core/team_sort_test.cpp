#include "ksubset/core/team_sort.hpp"

#include "ksubset/esp/detail/objective.hpp"
#include "support/cases.hpp"
#include "support/host_team.hpp"

namespace ksubset::test {
namespace {

// On the host, sort_items never reaches the network that GPU teams use.
TEST(NetworkSort, SortsEveryLengthAsStdSortDoes) {
  Random random(60);
  for (Index count = 0; count < 140; ++count) {
    std::vector<detail::Item> items;
    for (const double score : make_row(random, count, Pattern::ties))
      items.push_back({score, std::ssize(items)});
    auto expected = items;
    std::sort(expected.begin(), expected.end());
    detail::network_sort(detail::SoloTeam(), items.data(), count);
    for (Index i = 0; i < count; ++i) ASSERT_EQ(items[i].index, expected[i].index) << count;
  }
}

TEST(TeamSort, KeepsEqualItems) {
  std::vector<Index> items{90, 95, 5, 5};
  on_team(4, [&](const auto& team) { detail::sort_items(team, items.data(), 4); });
  EXPECT_EQ(items, (std::vector<Index>{5, 5, 90, 95}));
}

}  // namespace
}  // namespace ksubset::test
