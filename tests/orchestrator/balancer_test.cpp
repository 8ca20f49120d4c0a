// When a better plan is worth the move.
#include "baton/orchestrator/coordinator/balancer.h"
#include "support/checks.h"

namespace baton::test {

namespace {

TEST(Balancer, MovesOnlyIfTheStepsThatAreLeftRepayIt) {
  EXPECT_TRUE(Balancer().approves(0, {1, 0.5, 100, 5}));
  EXPECT_FALSE(Balancer().approves(0, {1, 0.5, 10, 5}));
  EXPECT_FALSE(Balancer().approves(0, {1, 0.5, 100, 50}));
}

TEST(Balancer, IgnoresASmallGainAndWantsToSeeAModestOneTwice) {
  Balancer balancer;
  for (int look = 0; look < 3; ++look) EXPECT_FALSE(balancer.approves(0, {1, 0.9, 10'000}));
  EXPECT_FALSE(balancer.approves(0, {1, 0.8, 10'000}));
  EXPECT_TRUE(balancer.approves(0, {1, 0.8, 10'000}));
}

TEST(Balancer, DevicesThatKeepSwappingSpeedsCauseEverFewerMoves) {
  Balancer balancer;
  int moves = 0;
  for (int second = 0; second < 3600; ++second) {
    const double now_ms = second * 1000.0;
    if (balancer.is_worth_a_look(now_ms, {{"a", 1 + (second % 7)}}) &&
        balancer.approves(now_ms, {1, 0.5, 10'000}))
      ++moves;
  }
  EXPECT_GT(moves, 3);
  EXPECT_LT(moves, 13);
}

}  // namespace

}  // namespace baton::test
