// The agent as a state machine: an event in, effects out. It has no sockets, threads or clocks, so tests and
// simulations drive the same code as the real shell in shell.cpp. All slow work is a Job for the engine, so
// no call here delays a heartbeat.
//
// Its parts differ in how long they live. Connection, DescribeQueue and ReplicaCache last for the agent's
// whole stay in a run. AgentGeneration, with its plan and scheduler, is replaced whenever the orchestrator
// plans anew.
#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "baton/agent/core/connection.h"
#include "baton/agent/core/describe_queue.h"
#include "baton/agent/core/generation.h"
#include "baton/protocol/transport/transport.h"

namespace baton {

class AgentLogic {
 public:
  /// Time has passed.
  struct Tick {};
  /// SIGINT or SIGTERM. The first hands the stages over; a second ends the agent at once.
  struct Interrupted {};
  /// A link could not read or store a tensor on this device, and so cannot go on.
  struct StorageFailed {
    Error reason;
  };
  using Event = std::variant<MeshMessage, MeshConnected, MeshRejected, MeshBroken, MeshActive, JobResult,
                             Tick, Interrupted, StorageFailed>;

  /// The shell fills in the Usage of a Heartbeat or a Snapshot, and what a Heartbeat says of the engine's
  /// work and its owner.
  struct Send {
    Party to;
    Envelope envelope;
  };
  /// The orchestrator has welcomed the agent.
  struct Admitted {};
  /// As Mesh::redial. Events from the old connections must not be handled after this.
  struct Redial {};
  /// As Mesh::connect.
  struct Connect {
    std::vector<Peer> peers;
    uint64_t run = 0;
  };
  /// As Mesh::connect_peer.
  struct ConnectPeer {
    Peer peer;
    uint64_t run = 0;
  };
  /// A line for the device's owner.
  struct Say {
    std::string line;
  };
  struct Exit {
    int status = 0;
    std::optional<Error> reason;
    /// For how long the agent may dial if it comes back; 0 for ever.
    int64_t patience_ms = 0;
  };
  /// Each Job must be answered by a JobResult. There is never more than one unanswered.
  using Effect = std::variant<Send, Admitted, Redial, Connect, ConnectPeer, Job, Say, Exit, Emulation>;
  using Effects = std::vector<Effect>;

  /// The hello's session must differ from one start of the agent to the next. Time counts from 0. The agent
  /// gives up after `wait_ms` without an answer, unless that is 0.
  explicit AgentLogic(Hello hello, int64_t wait_ms = 0);

  Effects handle(double now_ms, Event event);

  /// Throws if the state contradicts itself. It holds between any two events.
  void check_invariants() const;

 private:
  /// What the engine is doing.
  enum class Engine : uint8_t {
    idle,
    describing,  ///< a job of the DescribeQueue
    working,     ///< a job of the current generation
    stale,       ///< a job of a generation or a plan that is gone; its result is dropped
  };

  void receive_while_dialling(const MeshMessage& arrival);
  void receive(MeshMessage& arrival);
  /// Takes the orchestrator's messages that count in any generation. Returns whether it was one of them.
  bool obey(int64_t generation, Message& message);
  void receive_in_generation(const Party& from, Message& message);
  void probe(int64_t generation, Probe request);
  void adopt(int64_t generation, Plan plan);
  void add_peer(const Peer& peer);
  void begin_generation(int64_t number);
  void give_up_generation();

  void start_next_job();
  void finish(JobResult& result);
  void finish_describing(JobResult& result);
  void finish_working(JobResult& result);
  void report(const Failure& failure);

  void link_broke(const MeshBroken& broken);
  void give_up_for(const Error& reason);
  void interrupt();
  void tick();
  void redial(const std::optional<std::string>& explanation);

  void send(const Party& to, Message message);
  void send_heartbeat();
  void say(std::string line) { effects_.emplace_back(Say{std::move(line)}); }
  void fail(const Error& reason);
  void leave(int status);

  Connection connection_;
  DescribeQueue descriptions_;
  /// On the heap, so that the plan's reference to it survives a move of this object.
  std::unique_ptr<ReplicaCache> replicas_ = std::make_unique<ReplicaCache>();
  std::unique_ptr<AgentGeneration> generation_ = std::make_unique<AgentGeneration>(0);
  Engine engine_ = Engine::idle;
  /// The agent has been told to stop, and waits for the orchestrator to take its stages.
  bool is_leaving_ = false;
  /// The tensors that were sent since the last OrderDone or Snapshot reported any.
  Crossings crossings_;

  /// Of the event that is being handled.
  double now_ms_ = 0;
  Effects effects_;
};

}  // namespace baton
