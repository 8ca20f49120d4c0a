// Copies of a run share their owner's folder of kept weights, and must not destroy each other's.
#include "support/workbench.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;

const std::string kKept = R"(data:
  device: owner
  send: [label]
  train: {arrays: {input: x.npy, label: y.npy}}
  test: {arrays: {input: x.npy, label: y.npy}}
models: {net: {layers: [flatten, {type: dense, units: 8, name: first}, relu, {type: dense, units: 5}]}}
train: {steps: 4, batch_size: 16}
devices: {owner: {launch: join}, server: {threads: 1}}
placement: [{device: owner, until: first, keep_weights: true}, {device: server}]
recovery: {checkpoint_every: 2}
)";

class CopiedRun : public ::testing::Test {
 protected:
  Workbench::Result with_owner(ChildProcess& command, const std::string& folder, const std::string& log) {
    ChildProcess& owner = bench.start_agent(folder, "owner", {"--data", bench.path()});
    Workbench::Result result = bench.finish(command, log);
    bench.finish(owner, "owner.log");
    return result;
  }

  void train(const std::string& folder, const Names& assignments) {
    Names arguments = overrides(assignments);
    arguments.emplace_back("--resume");
    const auto result = with_owner(bench.start_run(kKept, folder, arguments), folder, folder + ".log");
    ASSERT_EQ(result.status, 0) << result.output;
  }

  /// An evaluation checks the kept weights against the run's checksums.
  void expect_it_to_evaluate(const std::string& folder) {
    const auto result =
        with_owner(bench.start("baton", {"eval", bench / folder}, "eval.log"), folder, "eval.log");
    EXPECT_EQ(result.status, 0) << result.output;
  }

  Workbench bench;
};

TEST_F(CopiedRun, EachCopyKeepsItsFinalWeightsWhateverTheOthersDo) {
  train("original", {});
  const fs::path shares = *fs::directory_iterator(bench / "state-owner/shares");
  fs::copy(shares / "step-000000004.safetensors", shares / "step-000000004.safetensors.bak");
  for (const char* copy : {"one", "two"})
    fs::copy(bench / "original", bench / copy, fs::copy_options::recursive);

  train("one", {"train.steps=8"});
  // This copy passes through the step at which the other ended, and goes far beyond it.
  train("two", {"train.steps=20"});

  for (const char* folder : {"original", "one", "two"}) expect_it_to_evaluate(folder);
  EXPECT_TRUE(fs::exists(shares / "step-000000004.safetensors.bak"));
}

}  // namespace
}  // namespace baton::test
