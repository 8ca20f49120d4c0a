// The hub and the mesh on real sockets, within this process.
#include <list>
#include <thread>

#include "baton/protocol/transport/zmq_hub.h"
#include "baton/protocol/transport/zmq_mesh.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

constexpr uint64_t kRun = 9;

/// A hub that admits everyone, and its agents.
class Links : public ::testing::TestWithParam<bool> {
 protected:
  struct Agent {
    Agent(std::string own_name, const ZmqHub& hub, bool listens)
        : name(std::move(own_name)), mesh(keys, hub.address(), hub.key(), listens, {}, Distance::local) {}

    Peer as_peer(uint64_t link) const {
      const std::string address = mesh.port() == 0 ? "" : fmt::format("127.0.0.1:{}", mesh.port());
      return {.name = name, .key = keys.public_key, .address = address, .link = link};
    }
    void send(const Agent& to, const std::string& word) {
      mesh.send(Party::device(to.name), {.message = TensorValue{.name = word, .value = random_floats({2})}});
    }

    std::string name;
    KeyPair keys = KeyPair::generate();
    ZmqMesh mesh;
    bool is_admitted = false;
    /// The names of the tensors that have come.
    Names words;
  };

  Agent& join(const std::string& name) {
    Agent& agent = agents.emplace_back(name, hub, GetParam());
    agent.mesh.send(Party::orchestrator(), {.message = Hello{name}});
    pump_until([&] { return agent.is_admitted; });
    return agent;
  }

  void pump_until(const std::function<bool()>& condition) {
    wait_until(
        [&] {
          pump();
          return condition();
        },
        "a message");
  }

  void pump() {
    for (const HubEvent& event : hub.poll({}, 1)) {
      const auto* arrival = std::get_if<AgentMessage>(&event);
      if (arrival == nullptr) continue;
      hub.admit(arrival->key);
      hub.send(arrival->key, {.message = Welcome{}});
    }
    for (Agent& agent : agents) {
      for (const MeshEvent& event : agent.mesh.poll({}, 0)) {
        const auto* arrival = std::get_if<MeshMessage>(&event);
        if (arrival == nullptr) continue;
        agent.is_admitted |= std::holds_alternative<Welcome>(arrival->envelope.message);
        if (const auto* tensor = std::get_if<TensorValue>(&arrival->envelope.message))
          agent.words.push_back(tensor->name);
      }
    }
  }

  ZmqHub hub{KeyPair::generate(), Address{"127.0.0.1"}};
  std::list<Agent> agents;
};

TEST_P(Links, AFreshLinkToOnePeerLeavesTheOthersAlone) {
  Agent& server = join("server");
  Agent& staying = join("staying");
  Agent& returning = join("returning");
  server.mesh.connect({staying.as_peer(1), returning.as_peer(2)}, kRun);
  staying.mesh.connect({server.as_peer(1)}, kRun);
  returning.mesh.connect({server.as_peer(2)}, kRun);
  staying.send(server, "before");
  pump_until([&] { return server.words.size() == 1; });

  // This is the first chunk of the old link, so a fresh link that took it would drop its own first as a
  // repeat.
  returning.send(server, "stale");
  server.mesh.connect_peer(returning.as_peer(3), kRun);
  returning.mesh.connect({server.as_peer(3)}, kRun);
  returning.send(server, "fresh");
  staying.send(server, "after");
  server.send(returning, "answer");
  pump_until([&] { return server.words.size() == 3 && !returning.words.empty(); });
  EXPECT_THAT(server.words, ::testing::UnorderedElementsAre("before", "fresh", "after"));
}

TEST_P(Links, AgentsThatListenShareMemoryWithoutDialling) {
  Agent& server = join("server");
  Agent& client = join("client");
  // With no address, what does not pass through shared memory is relayed.
  server.mesh.connect({{.name = client.name, .key = client.keys.public_key, .link = 1}}, kRun);
  client.mesh.connect({{.name = server.name, .key = server.keys.public_key, .link = 1}}, kRun);
  const Tensor large = random_floats({5 << 20});
  server.mesh.send(Party::device(client.name), {.message = TensorValue{.name = "large", .value = large}});
  pump_until([&] { return !client.words.empty(); });
  EXPECT_GT(server.mesh.usage().sent_bytes, std::ssize(large.bytes()));
  EXPECT_EQ(server.mesh.usage().relayed_bytes < std::ssize(large.bytes()) / 2, GetParam());
}

INSTANTIATE_TEST_SUITE_P(DirectAndRelayed, Links, ::testing::Bool());

TEST(Hub, WorksOnAnotherThreadAndSendsLastWordsBeforeADismissal) {
  ZmqHub hub(KeyPair::generate(), Address{"127.0.0.1"});
  ZmqMesh mesh(KeyPair::generate(), hub.address(), hub.key(), false);
  const std::jthread serving([&hub](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const HubEvent& event : hub.poll({}, 5)) {
        const std::string& key = std::get<AgentMessage>(event).key;
        hub.admit(key);
        hub.send(key, {.message = Stop{"goodbye"}});
        hub.dismiss(key);
      }
    }
  });
  mesh.send(Party::orchestrator(), {.message = Hello{"a"}});
  const auto is_stop = [](const MeshEvent& event) {
    const auto* arrival = std::get_if<MeshMessage>(&event);
    return arrival != nullptr && std::holds_alternative<Stop>(arrival->envelope.message);
  };
  wait_until([&] { return std::ranges::any_of(mesh.poll({}, 5), is_stop); }, "the last words");
}

}  // namespace
}  // namespace baton::test
