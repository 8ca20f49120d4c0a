// The orchestrator as a library: calls that print nothing, take no signal, and can be cancelled.
#include <csignal>
#include <thread>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/orchestrator/run/evaluate.h"
#include "baton/orchestrator/run/export.h"
#include "baton/orchestrator/run/measure.h"
#include "baton/orchestrator/run/predict.h"
#include "baton/orchestrator/run/train.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

class StepObserver final : public Observer {
 public:
  void on_report(const Report& report) override {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    const auto* step = std::get_if<StepReport>(&report);
    if (step == nullptr) return;
    steps.push_back(step->step);
    on_step(step->step);
  }

  std::thread::id caller = std::this_thread::get_id();
  Ints steps;
  std::function<void(int64_t)> on_step = [](int64_t) {};
};

class RunLibrary : public ::testing::Test {
 protected:
  TrainingOptions options(Names overrides = {}) const {
    return {.experiment = {file, std::move(overrides)},
            .folder = bench / "run",
            .resumes = true,
            .metrics = Address{"127.0.0.1"}};
  }

  Workbench bench;
  std::filesystem::path file = bench.write("e.yaml", kBranchingExperiment);
  StepObserver observer;
  StopSource stop;
};

TEST_F(RunLibrary, DoesWhatTheCommandsDoWithoutAWordOrASignalHandler) {
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const TrainingResult trained = train(options(), observer, stop);
  const Evaluation evaluation = evaluate_run({.run = {bench / "run"}}, observer, stop);
  const Prediction prediction = predict(
      {.source = {bench / "run"}, .inputs = {bench / "x.npy"}, .output = bench / "p.csv"}, observer, stop);
  const ExportedModel exported = export_run({{bench / "run"}, bench / "net.onnx"}, stop);
  const Measurement measured = measure({file}, {}, observer, stop);
  EXPECT_EQ(::testing::internal::GetCapturedStdout() + ::testing::internal::GetCapturedStderr(), "");
  struct sigaction action {};
  sigaction(SIGINT, nullptr, &action);
  EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);

  EXPECT_EQ(observer.steps, (Ints{1, 2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_TRUE(same_bits(trained.models.at(0).result, bench.train(kBranchingExperiment, "command")));
  EXPECT_EQ(bench.summary("run")["models"]["net"]["accuracy"], evaluation.scores.accuracy.value());
  EXPECT_EQ(prediction.table.size(), 44);
  EXPECT_EQ(exported.inputs.at(0).name, "input");
  EXPECT_TRUE(measured.fleet.profiles.contains("local"));
  EXPECT_TRUE(train(options(), observer, stop).was_finished);
}

TEST_F(RunLibrary, AStopRequestSavesACheckpointFromWhichTheRunGoesOn) {
  observer.on_step = [&](int64_t step) {
    if (step == 2) stop.request();
  };
  const TrainingResult stopped =
      train(options({"train.epochs=100000", "train.lr_schedule=constant"}), observer, stop);
  ASSERT_EQ(stopped.outcome.status, Outcome::Status::interrupted);
  EXPECT_EQ(stopped.outcome.saved_step, observer.steps.back());
  bench.expect_no_agent_left("run");

  const Names longer = {"train.epochs=100000", "train.lr_schedule=constant",
                        fmt::format("train.steps={}", observer.steps.back() + 2)};
  const TrainingResult resumed = train(options(longer), observer, StopSource());
  EXPECT_TRUE(
      same_bits(resumed.models.at(0).result, bench.train(kBranchingExperiment, "calm", overrides(longer))));
}

TEST_F(RunLibrary, ACallThatIsCancelledWritesNothing) {
  train(options(), observer, stop);
  stop.request();
  EXPECT_THROW(evaluate_run({.run = {bench / "run"}}, observer, stop), Cancelled);
  EXPECT_THROW(predict({.source = {bench / "run"}, .inputs = {bench / "x.npy"}, .output = bench / "p.npy"},
                       observer, stop),
               Cancelled);
  EXPECT_THROW(export_run({{bench / "run"}, bench / "net.onnx"}, stop), Cancelled);
  EXPECT_THROW(train({.experiment = {file}, .folder = bench / "other"}, observer, stop), Cancelled);
  for (const char* name : {"p.npy", "net.onnx", "other"})
    EXPECT_FALSE(std::filesystem::exists(bench / name)) << name;
}

TEST_F(RunLibrary, AnObserverThatBlocksHoldsNothingUp) {
  observer.on_step = [&](int64_t step) {
    if (step == 1) bench.wait_for_event("run", "finished", 1);
  };
  EXPECT_EQ(train(options(), observer, stop).outcome.status, Outcome::Status::finished);
  EXPECT_EQ(observer.steps.size(), 9);
}

TEST_F(RunLibrary, AnObserverThatThrowsFailsTheRunWithItsError) {
  observer.on_step = [](int64_t) { throw std::runtime_error("the notebook is gone"); };
  const TrainingResult result = train(options({"train.epochs=100000"}), observer, stop);
  EXPECT_THAT(result.outcome.failure.value().what(), HasSubstr("the notebook is gone"));
  EXPECT_EQ(bench.summary("run")["status"], "failed");
  bench.expect_no_agent_left("run");
}

}  // namespace
}  // namespace baton::test
