// The agent as a state machine: an event in, effects out. It has no sockets, threads or clocks, so tests and
// simulations drive the same code as the real shell in agent.cpp.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "baton/agent/scheduler.h"
#include "baton/protocol/mesh.h"

namespace baton {

class AgentLogic {
 public:
  /// Time has passed.
  struct Tick {};
  /// SIGINT or SIGTERM.
  struct Interrupted {};
  using Event = std::variant<Mesh::Delivery, Mesh::Connected, Mesh::Rejected, Mesh::Broken, JobResult, Tick,
                             Interrupted>;

  /// The shell fills in the Usage of a Heartbeat or a Collected.
  struct Send {
    std::string to;
    Envelope envelope;
  };
  struct Admitted {};
  struct Connect {
    std::vector<Peer> peers;
  };
  struct Say {
    std::string line;
  };
  struct Exit {
    int status = 0;
    std::optional<Error> reason;
  };
  using Effect = std::variant<Send, Admitted, Connect, Job, Say, Exit>;
  using Effects = std::vector<Effect>;

  explicit AgentLogic(Hello hello) : hello_(std::move(hello)) {}

  Effects handle(double now_ms, Event event);

 private:
  void receive(Mesh::Delivery& delivery);
  void obey(Message& message);
  void adopt(int64_t generation, Plan plan);
  void finish(JobResult& result);
  void link_broke(const std::string& peer);
  void tick();
  void start_next_job();
  void send(std::string to, Message message);
  void fail(const Error& reason);

  Hello hello_;
  Effects effects_;
  double now_ms_ = 0;

  uint64_t run_ = 0;
  int64_t generation_ = 0;
  bool welcomed_ = false;
  int64_t timeout_ms_ = 0;
  double silent_deadline_ms_ = 0;
  double next_heartbeat_ms_ = 0;
  bool uplink_broken_ = false;

  std::optional<LoadJob> loading_;
  std::set<std::string> missing_weights_;
  std::optional<Scheduler> scheduler_;
  bool collect_ = false;
  bool busy_ = false;
};

}  // namespace baton
