// Admission, links, and what happens when a process goes away.
#include <csignal>
#include <fstream>

#include "baton/protocol/transport/sockets.h"
#include "baton/protocol/wire/codec.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const std::string kByHand = kBranchingExperiment + R"(devices: {a: {launch: join}, b: {launch: join}}
placement: [{device: a, until: thinned}, {device: b}]
)";

TEST(Links, AgentsThatCannotListenFinishThroughTheRelayWithTheSameBits) {
  Workbench bench;
  const TensorMap unsplit = bench.train(kBranchingExperiment, "unsplit", {"--set", "train.epochs=30"});
  for (const bool one_listens : {false, true}) {
    const std::string out = one_listens ? "direct" : "relayed";
    ChildProcess& run = bench.start_run(kByHand, out, {"--set", "train.epochs=30"});
    ChildProcess& a = bench.start_agent(out, "a", {"--no-listen"});
    ChildProcess& b = bench.start_agent(out, "b", one_listens ? Names{} : Names{"--no-listen"});
    ASSERT_EQ(bench.finish(run, out + ".log").status, 0);
    EXPECT_EQ(bench.finish(a, "a.log").status, 0);
    EXPECT_EQ(bench.finish(b, "b.log").status, 0);
    EXPECT_TRUE(same_bits(bench.weights(out), unsplit));
    for (const Json& device : Json(bench.summary(out)["devices"])) {
      EXPECT_EQ(device["relayed_bytes"].get<double>() / device["sent_bytes"].get<double>() > 0.5,
                !one_listens)
          << device;
    }
  }
}

TEST(Admission, AWrongTokenOrNameIsToldWhyAndTheRunGoesOn) {
  Workbench bench;
  ChildProcess& run = bench.start_run(kByHand, "run");
  const Token token = Token::parse(bench.token("run"));
  const auto refusal = [&](const std::string& name, const std::string& given) {
    const auto result = bench.finish(bench.start_agent("run", name, {"--join", given}), name + ".log");
    EXPECT_EQ(result.status, 2);
    return result.output;
  };
  EXPECT_THAT(refusal("a", Token{token.address, token.orchestrator_key, random_bytes(16)}.text()),
              HasSubstr("the join token is wrong"));
  EXPECT_THAT(refusal("a", Token{token.address, KeyPair::generate().public_key, token.secret}.text()),
              HasSubstr("not the run that issued it"));
  EXPECT_THAT(refusal("a", token.text().substr(0, 60)), HasSubstr("cut short or mistyped"));
  EXPECT_THAT(refusal("phone", token.text()), AllOf(HasSubstr("'phone'"), HasSubstr("'a', 'b'")));
  EXPECT_TRUE(bench.events("run", "joined").empty());

  bench.start_agent("run", "a");
  bench.start_agent("run", "b");
  EXPECT_EQ(bench.finish(run, "run.log").status, 0);
}

std::string whole(Message message) {
  return encode_frame(Whole{encode_message({.message = std::move(message)}).header});
}

std::string next_frame(Network& network, Dialer& dialer) {
  std::optional<std::string> frame;
  wait_until(
      [&] {
        network.wait({}, 10);
        return (frame = dialer.receive()).has_value();
      },
      "a frame");
  return *frame;
}

TEST(Admission, AStrangerGetsNothingAndMalformedOrOversizedFramesAreDropped) {
  Workbench bench;
  const TensorMap unsplit = bench.train(kBranchingExperiment, "unsplit");
  ChildProcess& run = bench.start_run(kByHand, "run");
  const Token token = Token::parse(bench.token("run"));
  bench.start_agent("run", "a");

  Network network(KeyPair::generate());
  Dialer stranger(network, token.address, token.orchestrator_key);
  const Names junk = {"",
                      "junk",
                      std::string(4096, '\xff'),
                      whole(Hello{"b"}).substr(0, 50),
                      encode_frame(Whole{std::string(64, '\1')}),
                      whole(Need{}),
                      whole(Failure{}),
                      encode_frame(Chunk{0, 8, 1 << 30, "x"}),
                      encode_frame(Relay{"key", "x"})};
  for (const std::string& frame : junk) stranger.send(frame);
  stranger.send(whole(Hello{"b", "a guess"}));
  const Envelope answer = decode_message({std::get<Whole>(decode_frame(next_frame(network, stranger))).data});
  EXPECT_EQ(std::get<Failure>(answer.message).code, Code::token)
      << "the first and only answer is the refusal";
  EXPECT_EQ(answer.run, 0U);

  Dialer oversized(network, token.address, token.orchestrator_key);
  oversized.send(std::string(kMaxFrameBytes + 1, 'x'));
  wait_until([&] { return oversized.next_change() == Dialer::Change::broken; }, "the connection to close");

  bench.start_agent("run", "b");
  EXPECT_EQ(bench.finish(run, "run.log").status, 0);
  EXPECT_TRUE(same_bits(bench.weights("run"), unsplit));
  EXPECT_EQ(bench.summary("run")["dropped_frames"], junk.size());
  EXPECT_FALSE(stranger.receive());
}

TEST(Admission, AMissingAgentIsNamedAndAfterTheWaitTheRunFails) {
  Workbench bench;
  const auto result =
      bench.run(kByHand, "run", {"--set", "recovery.wait=500ms", "--set", "devices.a.launch=local"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("Waiting for 'b'"), HasSubstr("--name b"), HasSubstr("'b' did not join")));
  bench.expect_no_agent_left("run");
}

TEST(Admission, ANameIsBoundToItsKeyUntilAnOperatorReleasesIt) {
  Workbench bench;
  ChildProcess& run = bench.start_run(kByHand, "run");
  const ChildProcess& first = bench.start_agent("run", "a");
  bench.wait_for_event("run", "joined", 1);
  const auto twin = bench.finish(
      bench.start("baton-agent", {"--join", bench.token("run"), "--name", "a", "--state", bench / "state-a"},
                  "twin.log"),
      "twin.log");
  EXPECT_THAT(twin.output, HasSubstr("another agent in this run is using"));
  kill(first.pid(), SIGKILL);
  bench.wait_for_event("run", "lost", 1);
  std::filesystem::remove_all(bench / "state-a");
  const auto wiped = bench.finish(bench.start_agent("run", "a"), "a.log");
  EXPECT_EQ(wiped.status, 2);
  EXPECT_THAT(wiped.output, HasSubstr("baton release DIR a"));
  EXPECT_EQ(bench.baton({"release", bench / "run", "a"}).status, 0);
  bench.start_agent("run", "a");
  bench.start_agent("run", "b");
  EXPECT_EQ(bench.finish(run, "run.log").status, 0);
}

TEST(Loss, AgentsGiveUpOnAKilledOrchestratorAfterTheWait) {
  Workbench bench;
  ChildProcess& run = bench.start_run(
      kByHand, "run",
      {"--set", "train.epochs=100000", "--set", "devices.a.launch=local", "--set", "recovery.wait=3s"});
  ChildProcess& by_hand = bench.start_agent("run", "b");
  bench.wait_for_step("run", 3);
  kill(run.pid(), SIGKILL);
  const auto result = bench.finish(by_hand, "b.log");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("the connection to the orchestrator closed"), HasSubstr("gone for 0:03")));
  wait_until([&] { return !is_running(bench.pid_of("run", "a")); }, "the local agent to end");
}

}  // namespace
}  // namespace baton::test
