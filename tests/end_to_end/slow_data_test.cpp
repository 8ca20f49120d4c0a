// Owners whose data takes long to read.
#include "baton/engine/base/random.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/launch/launched_agents.h"
#include "support/data_files.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const std::string kOwnedPictures = R"(data:
  device: a
  train: {images: pictures}
  transforms: [{type: resize, size: [8, 8]}]
models: {net: {layers: [flatten, {type: dense, units: 2}]}}
train: {steps: 1, batch_size: 4}
devices: {a: {threads: 1}}
)";

/// Links so many copies of one picture into two classes that decoding them takes about `cpu_ms` on this
/// machine. Returns their number.
int write_slow_pictures(const Scratch& scratch, double cpu_ms) {
  const RandomStream noise(1, "noise");
  const std::string png = png_of(painted({700, 700}, [&](int64_t x, int64_t y, int channel) {
    return static_cast<int>(64 * noise.uniform((((y * 700) + x) * 3) + channel));
  }));
  const double start_ms = thread_cpu_ms();
  int decoded = 0;
  for (; thread_cpu_ms() < start_ms + 100; ++decoded) decode_picture(png, 1'000'000);
  const int count = static_cast<int>(decoded * cpu_ms / (thread_cpu_ms() - start_ms)) + 2;

  const std::filesystem::path original = scratch.write("slow.png", png);
  for (int index = 0; index < count; ++index) {
    const std::filesystem::path folder = scratch / "pictures" / std::to_string(index % 2);
    std::filesystem::create_directories(folder);
    std::filesystem::create_hard_link(original, folder / fmt::format("{}.png", index));
  }
  return count;
}

TEST(SlowData, AnOwnerThatReadsForLongerThanTheProgressTimeoutIsNotLost) {
  Workbench bench;
  const int count = write_slow_pictures(bench, 2500);
  ChildProcess& run =
      bench.start_run(kOwnedPictures, "run",
                      overrides({"devices.a.launch=join", fmt::format("train.batch_size={}", count),
                                 "recovery.progress_timeout=1s"}));
  bench.start_agent("run", "a", {"--data", bench.path()});
  EXPECT_EQ(bench.finish(run, "run.log").status, 0);
  EXPECT_TRUE(bench.events("run", "lost").empty());
  EXPECT_FALSE(CheckedPictures::load(bench / "state-a" / kCheckedPicturesFile).empty());
}

TEST(SlowData, ALocalOwnerIsToldWhichPicturesTheOrchestratorHasChecked) {
  Workbench bench;
  write_class_folders(bench, "pictures", {"a", "b"}, 2);
  const Experiment experiment = load_experiment(bench.write("e.yaml", kOwnedPictures));
  // No agent runs before the first poll, so the table cannot be the agent's own.
  LaunchedAgents agents(
      {.folder = bench / "run", .token_file = bench / "token", .listening = {"127.0.0.1", 1}});
  agents.start(experiment, experiment.device("a"));
  EXPECT_FALSE(CheckedPictures::load(bench / "run/agents/a" / kCheckedPicturesFile).empty());
}

}  // namespace
}  // namespace baton::test
