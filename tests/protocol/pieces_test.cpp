#include "baton/protocol/messages/pieces.h"

#include "support/checks.h"

namespace baton::test {
namespace {

constexpr int64_t kSize = 64;

/// Two pieces and a half.
Weight large_weight() { return {.name = "w", .value = random_floats({5, kSize / 8})}; }

TEST(Pieces, ATransferGoesOnFromWhatTheJoinerHolds) {
  const Weight whole = large_weight();
  PieceJoiner joiner;
  EXPECT_FALSE(joiner.add(cut_into_pieces(whole, kSize).at(0)));
  const std::vector<Weight> rest = cut_into_pieces(whole, kSize, joiner.held_bytes());
  ASSERT_EQ(rest.size(), 2U);
  EXPECT_FALSE(joiner.add(rest[0]));
  EXPECT_TRUE(is_close(joiner.add(rest[1]).value_or(Tensor()).clone(), whole.value, 0));
}

TEST(Pieces, MayComeInAnyOrderOrTwice) {
  const Weight whole = large_weight();
  const std::vector<Weight> pieces = cut_into_pieces(whole, kSize);
  PieceJoiner joiner;
  for (const size_t index : {2, 0, 2, 0}) EXPECT_FALSE(joiner.add(pieces.at(index)));
  EXPECT_EQ(joiner.held_bytes(), kSize);
  EXPECT_TRUE(is_close(joiner.add(pieces[1]).value_or(Tensor()).clone(), whole.value, 0));
}

TEST(Pieces, OneThatPassesTheEndGivesNoTensor) {
  std::vector<Weight> pieces = cut_into_pieces(large_weight(), kSize);
  pieces.at(2).value = pieces[1].value;
  PieceJoiner joiner;
  for (const Weight& piece : pieces) EXPECT_FALSE(joiner.add(piece));
}

}  // namespace
}  // namespace baton::test
