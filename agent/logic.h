// The agent as a state machine: an event in, effects out. It has no sockets, threads or clocks, so tests and
// simulations drive the same code as the real shell in agent.cpp.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <variant>
#include "baton/agent/describe_queue.h"
#include "baton/agent/link_prober.h"
#include "baton/agent/replica_cache.h"
#include "baton/agent/scheduler.h"
#include "baton/protocol/transport.h"

namespace baton {

class AgentLogic {
 public:
  /// Time has passed.
  struct Tick {};
  /// SIGINT or SIGTERM. The first hands the stages over; a second ends the agent at once.
  struct Interrupted {};
  using Event = std::variant<MeshMessage, MeshConnected, MeshRejected, MeshBroken, MeshActive, JobResult,
                             Tick, Interrupted>;

  /// The shell fills in the Usage of a Heartbeat or a Snapshot, and a Heartbeat's work.
  struct Send {
    Party to;
    Envelope envelope;
  };
  struct Admitted {};
  /// Events from the old connections must not be handled after this.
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
  struct Say {
    std::string line;
  };
  struct Exit {
    int status = 0;
    std::optional<Error> reason;
    /// For how long it may dial if it comes back; 0 for ever.
    int64_t patience_ms = 0;
  };
  using Effect = std::variant<Send, Admitted, Redial, Connect, ConnectPeer, Job, Say, Exit, Emulation>;
  using Effects = std::vector<Effect>;

  /// The hello's session must differ from one start of the agent to the next. Time counts from 0. It gives up
  /// after `wait_ms` without an answer, unless that is 0.
  explicit AgentLogic(Hello hello, int64_t wait_ms = 0);

  Effects handle(double now_ms, Event event);

 private:
  void receive(MeshMessage& delivery);
  void join(const Envelope& envelope, const Welcome& welcome);
  void command(int64_t generation, Message& message);
  void obey(Message& message);
  void probe(int64_t generation, Probe request);
  void send(std::optional<Outgoing> outgoing);
  void adopt(int64_t generation, Plan plan);
  void finish(JobResult& result);
  void share(const Saved& saved);
  void link_broke(const MeshBroken& broken);
  void add_peer(const Peer& peer);
  void finish_describing(JobResult& result);
  void interrupt();
  void tick();
  void redial(const std::string& why);
  void drop_plan();
  void start_next_job();
  void send(Party to, Message message);
  void fail(const Error& reason);
  void leave(int status) { effects_.emplace_back(Exit{status, {}, terms_.patience_ms}); }

  /// The first attempt waits this long for a Welcome; each further one twice as long, up to a limit.
  static constexpr double kFirstAttemptMs = 2000;

  Hello hello_;
  Effects effects_;
  double now_ms_ = 0;

  bool welcomed_ = false;
  uint64_t run_ = 0;
  int64_t generation_ = 0;
  bool has_had_plan_ = false;
  std::map<std::string, uint64_t> links_;
  DescribeQueue describing_;
  Welcome terms_;
  /// When to give up on the connection, or on the attempt to make one.
  double deadline_ms_ = kFirstAttemptMs;
  double attempt_ms_ = kFirstAttemptMs;
  std::optional<double> give_up_ms_;
  double next_heartbeat_ms_ = 0;
  bool uplink_broken_ = false;
  bool leaving_ = false;
  bool has_said_no_answer_ = false;

  std::optional<LoadJob> loading_;
  /// Jobs that belong to no order, and go first.
  std::deque<Job> errands_;
  std::optional<LinkProber> prober_;
  std::set<std::string> missing_weights_;
  std::optional<Scheduler> scheduler_;
  bool has_stages_ = false;
  bool keeps_copies_ = false;
  std::string replica_to_;
  ReplicaCache replicas_;
  Crossings crossings_;
  bool busy_ = false;
  /// The running job belongs to a plan that is gone.
  bool job_is_stale_ = false;
};

}  // namespace baton
