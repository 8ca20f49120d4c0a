// The order of a stage's tasks, the exchange that ends a step, and orders that wait for each other.
#include "baton/agent/core/scheduler.h"

#include <cmath>

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/graph/cut.h"
#include "baton/engine/primitives/ops.h"
#include "support/checks.h"

namespace baton::test {
namespace {

/// Stage 0 of two, on device 'a', for y = x * w0 * w1 in four micro-batches.
class FirstStage : public ::testing::Test {
 protected:
  FirstStage() {
    Builder builder(split_batch(4, 4));
    Value y = builder.input("x", {});
    for (const int position : {0, 1}) {
      builder.cursor().position = position;
      y = y * builder.state(fmt::format("w{}", position), {}, Role::parameter);
    }
    differentiate(builder, {{y, builder.input("scale", {})}});
    Owners owners;
    const std::vector<Graph> parts = cut_graph(builder.finish(), {1, 2}, owners);
    error_name = std::ranges::find(parts[1].outputs, OutputKind::send, &Output::kind)->name;
    scheduler.emplace(Plan{.clip_norm = 1,
                           .replicas = {Replicas{.devices = {"a"}}, Replicas{.devices = {"b"}}},
                           .stages = {{0, 2, {parts[0]}}},
                           .updating_stages = {0, 1}},
                      "a");
    scheduler->add(Order{.step = 1, .work = RunBatch{.update = Update{{0.1}}}});
    for (int index = 0; index < 4; ++index) give("x", index);
  }

  void give(const std::string& name, int micro_batch) {
    scheduler->add(TensorValue{0, 0, micro_batch, name, Tensor::floats({}, {1})});
  }

  /// Runs what can run, and returns a transcript such as "F0 F1". The stage's squared gradient norm is 9.
  std::string run() {
    std::string transcript;
    while (auto job = scheduler->next()) {
      if (const auto* update = std::get_if<UpdateJob>(&*job)) {
        transcript += fmt::format("update*{:.4f} ", update->updates.at(0).gradient_scale);
        scheduler->finish({});
        continue;
      }
      const TaskCall call = std::get<TaskJob>(*job).call;
      transcript += call.pass == Pass::finish
                        ? "finish "
                        : fmt::format("{}{} ", call.pass == Pass::forward ? 'F' : 'B', call.micro_batch);
      scheduler->finish(TaskDone{.norms = call.pass == Pass::finish
                                              ? std::map<int, SquaredNorms>{{0, {{"w0", 9}}}}
                                              : std::map<int, SquaredNorms>{}});
    }
    return transcript;
  }

  std::string run_to_the_exchange() {
    for (int index = 0; index < 4; ++index) give(error_name, index);
    return run();
  }

  std::string error_name;
  std::optional<Scheduler> scheduler;
};

TEST_F(FirstStage, AlternatesItsPassesWithinItsBoundOnMicroBatchesInFlight) {
  EXPECT_EQ(run(), "F0 F1 ");
  give(error_name, 1);
  EXPECT_EQ(run(), "") << "micro-batches are taken in order";
  give(error_name, 0);
  EXPECT_EQ(run(), "B0 F2 B1 F3 ");
  EXPECT_EQ(run_to_the_exchange(), "B2 B3 finish ");
}

TEST_F(FirstStage, NormsOfThreeAndFourOnTwoStagesScaleBothByAFifth) {
  run_to_the_exchange();
  EXPECT_EQ(std::get<Norms>(scheduler->take_outgoing().at(0).message).squared, (SquaredNorms{{"w0", 9}}));
  scheduler->add(Norms{0, 1, {{"w1", 16}}});
  EXPECT_EQ(run(), "update*0.2000 ");
  EXPECT_EQ(std::get<OrderDone>(scheduler->take_outgoing().at(0).message).gradient_norm, 5);
  scheduler->add(Order{.step = 1, .work = RunBatch{.update = Update{{0.1}}}});
  give("x", 0);
  EXPECT_EQ(run(), "") << "a repeated order is not run again";
}

TEST_F(FirstStage, ANonFiniteGradientElsewhereSkipsTheUpdateHere) {
  run_to_the_exchange();
  scheduler->add(Norms{0, 1, {{"w1", NAN}}});
  EXPECT_EQ(run(), "");
  EXPECT_TRUE(std::isnan(std::get<OrderDone>(scheduler->take_outgoing().back().message).gradient_norm));
}

/// Device 'a' has stages 0, 1 and 3 of y = x * w0 * w1 * w2 * w3, in one micro-batch. Only w0 is frozen.
class BothEnds : public ::testing::Test {
 protected:
  BothEnds() {
    Builder builder(split_batch(1, 1));
    Value y = builder.input("x", {});
    for (const int position : {0, 1, 2, 3}) {
      builder.cursor().position = position;
      y = y * builder.state(fmt::format("w{}", position), {}, position == 0 ? Role::frozen : Role::parameter);
    }
    differentiate(builder, {{y, builder.input("scale", {})}});
    Owners owners;
    parts = cut_graph(builder.finish(), {1, 2, 3, 4}, owners);
    const Replicas here{.devices = {"a"}};
    scheduler.emplace(Plan{.replicas = {here, here, Replicas{.devices = {"b"}}, here},
                           .stages = {{0, 1, {parts[0]}}, {1, 1, {parts[1]}}, {3, 1, {parts[3]}}},
                           .updating_stages = {1, 2, 3}},
                      "a");
  }

  void order(int64_t sequence, bool snapshot = false) {
    scheduler->add(Order{.sequence = sequence,
                         .step = sequence,
                         .work = RunBatch{.update = Update{{0.1}}},
                         .after = sequence - 1,
                         .snapshot = snapshot});
    scheduler->add(TensorValue{sequence, 0, 0, "x", Tensor::floats({}, {1})});
    scheduler->add(TensorValue{sequence, 3, 0, "scale", Tensor::floats({}, {1})});
  }

  /// What a pass of a stage sends.
  std::vector<TensorValue> sent_by(int64_t sequence, int stage, Pass pass) const {
    std::vector<TensorValue> sent;
    for (const Output& output : parts[stage].outputs) {
      if (output.kind == OutputKind::send && parts[stage].tensors[output.tensor].ready == pass)
        sent.push_back({sequence, output.stage, 0, output.name, Tensor::floats({}, {1})});
    }
    return sent;
  }

  /// Runs what can run once 'b' has done a pass. In the transcript, "F1.0" is order 1's forward pass of stage
  /// 0.
  std::string run_after(Pass pass) {
    for (const TensorValue& tensor : sent_by(0, 2, pass)) scheduler->add(tensor);
    if (pass == Pass::finish) scheduler->add(Norms{0, 2, {{"w2", 1}}});
    std::string transcript;
    while (const std::optional<Job> job = scheduler->next()) {
      TaskDone done;
      if (const auto* task = std::get_if<TaskJob>(&*job)) {
        if (task->call.pass == Pass::finish) done.norms[task->stage];
        if (is_per_micro_batch(task->call.pass))
          transcript += fmt::format("{}{}.{} ", task->call.pass == Pass::forward ? 'F' : 'B', task->sequence,
                                    task->stage);
        done.sends = sent_by(task->sequence, task->stage, task->call.pass);
      } else {
        const auto* update = std::get_if<UpdateJob>(&*job);
        transcript += update == nullptr ? "snapshot " : fmt::format("update{} ", update->stages.at(0));
      }
      scheduler->finish(std::move(done));
      scheduler->check_invariants();
    }
    return transcript;
  }

  std::vector<Graph> parts;
  std::optional<Scheduler> scheduler;
};

TEST_F(BothEnds, TheNextStepFillsTheWaitAndLeavesBeforeTheLaterStageIsUpdated) {
  for (const int64_t sequence : {0, 1, 2}) order(sequence);
  EXPECT_EQ(run_after(Pass::prepare), "F0.0 F0.1 F1.0 ") << "only one step ahead";
  EXPECT_EQ(run_after(Pass::forward), "B0.3 ");
  EXPECT_EQ(run_after(Pass::backward), "B0.1 ");
  EXPECT_EQ(run_after(Pass::finish), "update1 F1.1 update3 F2.0 ");
}

TEST_F(BothEnds, OnlyAFrozenStageGoesOnBeforeASnapshot) {
  order(0, true);
  order(1);
  EXPECT_EQ(run_after(Pass::prepare), "F0.0 F0.1 F1.0 ");
  run_after(Pass::forward);
  run_after(Pass::backward);
  EXPECT_EQ(run_after(Pass::finish), "update1 update3 snapshot F1.1 ");
}

TEST_F(BothEnds, AnOrderThatIsAbandonedBetweenItsUpdatesMakesThemAll) {
  order(0);
  for (const Pass pass : {Pass::prepare, Pass::forward, Pass::backward}) run_after(pass);
  scheduler->add(Norms{0, 2, {{"w2", 1}}});
  ASSERT_TRUE(scheduler->next());
  scheduler->add(Abandon{{0}});
  scheduler->finish({});
  EXPECT_EQ(run_after(Pass::finish), "update3 ");
}

/// A server with a copy of its stages for each of two clients. Its orders are uploads, which need no tensors.
class TwoCopies : public ::testing::Test {
 protected:
  void add(int64_t sequence, int copy, int64_t after, int64_t oldest_open = 0) {
    scheduler.add(Order{.sequence = sequence,
                        .work = UploadState{},
                        .copy = copy,
                        .after = after,
                        .oldest_open = oldest_open});
  }

  /// Runs what can run, and returns the orders that were reported as done.
  Ints run() {
    while (scheduler.next()) scheduler.finish({});
    scheduler.check_invariants();
    Ints done;
    for (const Outgoing& outgoing : scheduler.take_outgoing())
      done.push_back(std::get<OrderDone>(outgoing.message).sequence);
    return done;
  }

  Scheduler scheduler{Plan{.role = ServerRole{.copies = {{}, {}}}}, "server"};
};

TEST_F(TwoCopies, AFirstOrderWithAHighNumberRunsAtOnce) {
  add(1000, 0, -1, 990);
  add(1003, 0, 1000, 990);
  EXPECT_EQ(run(), (Ints{1000, 1003}));
}

TEST_F(TwoCopies, ACopyGoesOnAfterItsClientsOrdersAreAbandoned) {
  // The tensor of this load never comes.
  scheduler.add(Order{.sequence = 0, .work = LoadState{1}});
  add(1, 0, 0);
  add(2, 1, -1);
  add(3, 0, 1);
  EXPECT_EQ(run(), Ints{2});
  scheduler.add(Abandon{{0, 1}});
  EXPECT_EQ(run(), Ints{3});
}

TEST_F(TwoCopies, AnOrderThatIsAbandonedWhileItsJobRunsIsNotReported) {
  add(0, 0, -1);
  ASSERT_TRUE(scheduler.next());
  scheduler.add(Abandon{{0}});
  add(1, 0, 0);
  scheduler.finish({});
  EXPECT_EQ(run(), Ints{1});
}

}  // namespace
}  // namespace baton::test
