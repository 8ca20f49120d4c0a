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

/// In how many of ten further steps the balancer finds that the devices wait otherwise. Before those, a
/// device has worked for a second in each step of 1.2 s.
int doubts_after(double busy_s, double step_s) {
  Fleet fleet;
  fleet.profiles["a"].pace = 1;
  Balancer balancer;
  balancer.begin(0, 0, {.devices = {{"a", {.busy_s = 1}}}}, fleet);
  double now_ms = 0;
  int doubts = 0;
  for (int step = 0; step < 20; ++step) {
    WorkReport report;
    report.devices["a"].busy_s = step < 10 ? 1 : busy_s;
    now_ms += 1000 * (step < 10 ? 1.2 : step_s);
    const auto observation = balancer.observe(now_ms, report);
    if (observation && observation->has_other_waits) ++doubts;
  }
  return doubts;
}

TEST(Balancer, DoubtsTheLinksOnlyIfTheStepsChangeAndTheDevicesWorkDoesNot) {
  EXPECT_GT(doubts_after(1, 3), 0);
  EXPECT_EQ(doubts_after(1, 1.4), 0);
  EXPECT_EQ(doubts_after(2.8, 3), 0);
}

}  // namespace

}  // namespace baton::test
