#include <gmock/gmock.h>

#include <set>

#include "ksubset/core/simd/philox.hpp"

namespace ksubset::test {
namespace {

using detail::philox;

TEST(Philox, GivesTheKnownAnswersOfRandom123) {
  constexpr std::uint64_t kOnes = ~std::uint64_t{0};
  EXPECT_THAT(philox(0, 0, 0).word,
              testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox(kOnes, kOnes, kOnes).word,
              testing::ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88).word,
              testing::ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Philox, EveryWidthGivesTheSameWords) {
  const RandomState state{0x0123456789abcdef, 0xfedcba9876543210};
  constexpr std::uint64_t kStart = 0x5fffffffd;  // The low word wraps round.
  for (const Path path : {Path::portable, Path::avx2, Path::avx512}) {
    if (!supported(path)) continue;
    std::uint32_t words[128];
    KSUBSET_FOR_PATH(path, random_words(state, kStart, 100, words));
    for (std::uint64_t i = 0; i < 100; ++i) {
      ASSERT_EQ(words[i], philox(state.seed, state.stream, kStart + i / 4).word[i % 4])
          << name(path);
    }
  }
}

TEST(Philox, SplitsDoNotMeet) {
  std::set<std::uint64_t> streams;
  for (std::uint64_t a = 0; a < 30; ++a) {
    for (std::uint64_t b = 0; b < 30; ++b) streams.insert(RandomState{7}.split(a).split(b).stream);
  }
  EXPECT_EQ(streams.size(), 900);
}

TEST(Philox, UniformsStayInsideTheirRange) {
  EXPECT_GT(detail::open_unit(0), 0);
  EXPECT_LT(detail::open_unit(~std::uint64_t{0}), 1);
  EXPECT_EQ(detail::uniform_below(~std::uint64_t{0}, 10), 9);
}

}  // namespace
}  // namespace ksubset::test
