// The agent's state machine, by its events and effects.
#include "baton/agent/core/logic.h"

#include "baton/agent/worker/worker.h"
#include "baton/engine/base/checksum.h"
#include "support/checks.h"

namespace baton::test {
namespace {

constexpr uint64_t kRun = 77;
constexpr int64_t kGeneration = 5;

/// An agent that has been admitted into a generation that is already running.
class AdmittedAgent : public ::testing::Test {
 protected:
  AdmittedAgent() { welcome(); }

  void handle(AgentLogic::Event event) {
    effects = logic.handle(now_ms, std::move(event));
    logic.check_invariants();
  }
  void from_orchestrator(Message message, int64_t generation = kGeneration) {
    handle(MeshMessage{Party::orchestrator(), {run, generation, std::move(message), session}});
  }
  void welcome() {
    from_orchestrator(Welcome{.heartbeat_timeout_ms = 1000, .session = session, .patience_ms = 60'000});
  }
  void redial() {
    from_orchestrator(Reconnect{});
    ASSERT_NE(effect<AgentLogic::Redial>(), nullptr);
    ++session;
    welcome();
  }
  void load(Plan plan = {}, int64_t generation = kGeneration) {
    from_orchestrator(std::move(plan), generation);
    ASSERT_NE(job<LoadJob>(), nullptr);
    handle(JobResult(Ready{}));
  }

  /// These find something among the effects of the last event.
  template <typename T>
  const T* effect() const {
    for (const AgentLogic::Effect& candidate : effects) {
      if (const auto* found = std::get_if<T>(&candidate)) return found;
    }
    return nullptr;
  }
  template <typename T>
  const T* job() const {
    return std::get_if<T>(effect<Job>());
  }
  template <typename T>
  const T* sent() const {
    for (const AgentLogic::Effect& candidate : effects) {
      const auto* send = std::get_if<AgentLogic::Send>(&candidate);
      if (send != nullptr && std::holds_alternative<T>(send->envelope.message))
        return &std::get<T>(send->envelope.message);
    }
    return nullptr;
  }

  uint64_t run = kRun;
  uint64_t session = 100;
  double now_ms = 0;
  AgentLogic logic{Hello{.name = "a", .session = session}};
  AgentLogic::Effects effects;
};

TEST_F(AdmittedAgent, StampsItsSessionAndIgnoresAnother) {
  from_orchestrator(Ping{3});
  ASSERT_NE(sent<Pong>(), nullptr);
  EXPECT_EQ(sent<Pong>()->number, 3);
  EXPECT_EQ(effect<AgentLogic::Send>()->envelope.session, session);
  --session;
  from_orchestrator(Stop{"for an earlier connection"});
  EXPECT_TRUE(effects.empty());
}

TEST_F(AdmittedAgent, TakesOnePlanOfTheRunningGenerationInEachSession) {
  from_orchestrator(Plan{}, kGeneration - 1);
  EXPECT_TRUE(effects.empty());
  load();
  from_orchestrator(Plan{});
  EXPECT_TRUE(effects.empty());
  redial();
  load();
}

TEST_F(AdmittedAgent, DoesNotLoadAFailedPlanAgainWhenItIsRepeated) {
  from_orchestrator(Plan{});
  handle(JobResult(Failure{Code::limit, "too large"}));
  EXPECT_NE(sent<Failure>(), nullptr);
  from_orchestrator(Plan{});
  EXPECT_TRUE(effects.empty());
}

TEST_F(AdmittedAgent, DropsTheResultOfAJobOfAnEarlierGeneration) {
  from_orchestrator(Plan{});
  from_orchestrator(Plan{}, kGeneration + 1);
  EXPECT_EQ(effect<Job>(), nullptr) << "one job at a time";
  handle(JobResult(Ready{}));
  EXPECT_EQ(sent<Ready>(), nullptr);
  EXPECT_NE(job<LoadJob>(), nullptr);
}

TEST_F(AdmittedAgent, ReplacesALinkOnlyByANewerOne) {
  load({.peers = {{.name = "c", .link = 4}}});
  from_orchestrator(AddPeer{{.name = "c", .link = 6}});
  ASSERT_TRUE(effect<AgentLogic::ConnectPeer>() != nullptr && sent<PeerAdded>() != nullptr);
  EXPECT_EQ(effect<AgentLogic::ConnectPeer>()->run, kRun);
  EXPECT_EQ(sent<PeerAdded>()->link, 6U);
  EXPECT_EQ(effect<AgentLogic::Connect>(), nullptr);

  from_orchestrator(AddPeer{{.name = "c", .link = 6}});
  EXPECT_EQ(effect<AgentLogic::ConnectPeer>(), nullptr);
  EXPECT_NE(sent<PeerAdded>(), nullptr);
  from_orchestrator(AddPeer{{.name = "c", .link = 5}});
  EXPECT_TRUE(effects.empty());

  handle(MeshBroken{Party::device("c"), 6});
  ASSERT_NE(sent<LinkLost>(), nullptr);
  EXPECT_EQ(sent<LinkLost>()->link, 6U);
}

TEST_F(AdmittedAgent, TakesNoOrderAndNoPeerFromAnotherAgent) {
  load();
  for (const Message& message :
       std::vector<Message>{AddPeer{{.name = "c", .link = 1}}, Order{.work = UploadState{}}, Stop{}}) {
    handle(MeshMessage{Party::device("b"), {kRun, kGeneration, message}});
    EXPECT_TRUE(effects.empty());
  }
}

TEST_F(AdmittedAgent, ReadsOnceForARepeatedDescribe) {
  from_orchestrator(Describe{.seed = 1});
  EXPECT_NE(job<Describe>(), nullptr);
  from_orchestrator(Describe{.seed = 1});
  handle(JobResult(Description{}));
  EXPECT_NE(sent<Description>(), nullptr);
  EXPECT_EQ(effect<Job>(), nullptr);
  from_orchestrator(Describe{.seed = 1});
  EXPECT_NE(sent<Description>(), nullptr);
  EXPECT_EQ(effect<Job>(), nullptr);
  from_orchestrator(Describe{.seed = 2});
  EXPECT_NE(job<Describe>(), nullptr);
}

TEST_F(AdmittedAgent, KeepsADescriptionThatEndsAfterARedialUntilItIsAskedFor) {
  from_orchestrator(Describe{});
  redial();
  handle(JobResult(Description{}));
  EXPECT_TRUE(effects.empty());
  from_orchestrator(Describe{});
  EXPECT_NE(sent<Description>(), nullptr);
  EXPECT_EQ(effect<Job>(), nullptr);
}

TEST_F(AdmittedAgent, ReadsAgainForAnotherStartOfTheOrchestrator) {
  from_orchestrator(Describe{});
  handle(JobResult(Description{}));
  from_orchestrator(Reconnect{});
  ++session;
  ++run;
  welcome();
  from_orchestrator(Describe{});
  EXPECT_NE(job<Describe>(), nullptr);
}

TEST_F(AdmittedAgent, LeavesChecksumsToTheEngineAndAsksOnlyForWhatDiffers) {
  const Tensor same = random_floats({2}, "same");
  load({.role = PipelineRole{.keeps_copies = true}});
  for (const char* name : {"same", "other"})
    handle(MeshMessage{Party::device("b"), {kRun, kGeneration, Weight{name, same, 3, true}}});

  const uint64_t checksum = Checksum().add(same).value();
  from_orchestrator(Plan{.start = {.step = 3, .checksums = {{"same", checksum}, {"other", checksum + 1}}}},
                    kGeneration + 1);
  ASSERT_NE(job<VerifyJob>(), nullptr);
  handle(Worker({}).execute(*effect<Job>()));
  ASSERT_NE(job<UnloadJob>(), nullptr);
  handle(JobResult(Unloaded{}));
  ASSERT_NE(sent<Need>(), nullptr);
  EXPECT_EQ(sent<Need>()->names, Names{"other"});
  from_orchestrator(Weight{"other", random_floats({2}), 3}, kGeneration + 1);
  ASSERT_NE(job<LoadJob>(), nullptr);
  EXPECT_EQ(job<LoadJob>()->weights.size(), 2U);
}

TEST_F(AdmittedAgent, ABrokenTransferGoesOnWithTheFirstWeightThatIsMissing) {
  const Tensor value = random_floats({2});
  const uint64_t checksum = Checksum().add(value).value();
  const Plan plan{.start = {.step = 3, .checksums = {{"first", checksum}, {"second", checksum}}}};
  from_orchestrator(plan);
  handle(JobResult(Unloaded{}));
  from_orchestrator(Weight{"first", value, 3});
  redial();
  from_orchestrator(plan, kGeneration + 1);
  ASSERT_NE(job<VerifyJob>(), nullptr);
  handle(Worker({}).execute(*effect<Job>()));
  handle(JobResult(Unloaded{}));
  ASSERT_NE(sent<Need>(), nullptr);
  EXPECT_EQ(sent<Need>()->names, Names{"second"});
}

TEST_F(AdmittedAgent, SaysWhyItLeavesWhenItsDiskFails) {
  handle(AgentLogic::StorageFailed{Error(Code::write, "the disk is full")});
  ASSERT_NE(sent<Failure>(), nullptr);
  EXPECT_EQ(sent<Failure>()->message, "the disk is full");
  EXPECT_NE(effect<AgentLogic::Exit>(), nullptr);
}

TEST_F(AdmittedAgent, RedialsASilentOrchestratorAndGivesUpAfterItsPatience) {
  now_ms = 900;
  handle(MeshActive{});
  now_ms = 1800;
  handle(AgentLogic::Tick{});
  EXPECT_NE(sent<Heartbeat>(), nullptr);
  now_ms = 2000;
  handle(AgentLogic::Tick{});
  EXPECT_NE(effect<AgentLogic::Redial>(), nullptr);
  now_ms += 60'001;
  handle(AgentLogic::Tick{});
  ASSERT_NE(effect<AgentLogic::Exit>(), nullptr);
  EXPECT_THAT(effect<AgentLogic::Exit>()->reason.value().render(), HasSubstr("has been gone"));
}

}  // namespace
}  // namespace baton::test
