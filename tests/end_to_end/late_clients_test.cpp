// Clients that come after the first plan, or cannot load it, with less memory than the others.
#include <csignal>

#include "support/clients.h"

namespace baton::test {
namespace {

/// Its activations take about 2 MiB for each sample, so 64 MiB are enough only with recomputation.
const std::string kDeepClients = R"(
data: {train: {arrays: {input: x.npy, label: y.npy}}}
models: {net: {layers: [{type: conv, filters: 16, kernel: 3, padding: same},
  {type: repeat, name: deep, times: 16, layers: [{type: conv, filters: 16, kernel: 1}, batch_norm, gelu, dropout]},
  global_avg_pool, {type: dense, units: 5}]}}
train: {epochs: 100000, batch_size: 21}
devices: {c: {count: 2, launch: join, optional: true, threads: 1}}
clients: {scheme: fedavg, min_clients: 1}
)";

class LateClients : public ::testing::Test {
 protected:
  void SetUp() override {
    write_npy(bench / "x.npy", random_floats({43, 2, 32, 32}));
    run = &bench.start_run(kDeepClients, "run");
    bench.start_agent("run", "c-0");
    bench.wait_for_event("run", "round", 1);
  }

  Workbench bench;
  ChildProcess* run = nullptr;
};

TEST_F(LateClients, TheStagesAreFittedToOneWithLessMemory) {
  bench.start_agent("run", "c-1", {"--memory", "64MiB"});
  const auto has_trained = [&] { return bench.events("run", "round").back()["clients"].contains("c-1"); };
  wait_until([&] { return has_trained() || !bench.events("run", "lost").empty(); }, "a round with c-1");
  EXPECT_THAT(bench.events("run", "lost"), ::testing::IsEmpty());
  EXPECT_EQ(bench.events("run", "planned").size(), 2);
}

TEST_F(LateClients, OneThatNothingFitsIsToldSoAndHoldsNobodyUp) {
  const auto told = bench.finish(bench.start_agent("run", "c-1", {"--memory", "24MiB"}), "c-1.log");
  EXPECT_EQ(told.status, 1);
  EXPECT_THAT(told.output, HasSubstr("error[limit]"));
  bench.wait_for_event("run", "round", bench.events("run", "round").size() + 2);
  EXPECT_EQ(bench.events("run", "planned").size(), 1);
  kill(run->pid(), SIGINT);
  EXPECT_EQ(bench.finish(*run, "run.log").status, 130);
}

}  // namespace
}  // namespace baton::test
