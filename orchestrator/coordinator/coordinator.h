// The orchestrator's decisions as a state machine: an event in, effects out. It has no sockets, threads or
// clocks, so tests and simulations drive the same code as the real shell in cli/run.cpp.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "baton/orchestrator/coordinator/feeder.h"
#include "baton/orchestrator/coordinator/ledger.h"
#include "baton/protocol/hub.h"

namespace baton {

class Coordinator {
 public:
  /// Time has passed.
  struct Tick {};
  /// SIGINT or SIGTERM.
  struct Interrupted {};
  /// An agent that Baton started has ended.
  struct Exited {
    std::string device;
    std::string how;
  };
  using Event = std::variant<Hub::Delivery, Hub::Closed, Exited, Tick, Interrupted>;

  struct Send {
    std::string key;
    Envelope envelope;
  };
  struct Admit {
    std::string key;
  };
  struct Refuse {
    std::string key;
    Envelope envelope;
  };
  /// An Outcome is the last effect of a run.
  using Effect = std::variant<Send, Admit, Refuse, Report, Outcome>;
  using Effects = std::vector<Effect>;

  struct Options {
    uint64_t run = 0;
    std::string secret;
  };

  /// Time counts from 0 at construction. The program must outlive the coordinator.
  Coordinator(const Program& program, Deployment deployment, Options options);

  Effects handle(double now_ms, Event event);

 private:
  enum class Phase : uint8_t { joining, loading, running, collecting, ended };

  struct Member {
    std::string key;
    Address address;
    double heard_ms = 0;
    DeviceReport report;
    bool awaited = false;  ///< for a Ready or a Collected
  };

  void receive(Hub::Delivery& delivery);
  void greet(const Hub::Delivery& delivery, const Hello& hello);
  std::optional<Failure> objection(const std::string& key, const Hello& hello) const;
  void hear(Member& member, Message& message);
  bool arrive(Member& member);
  void tick();
  Names missing() const;
  void hand_out_plans();
  Plan plan_for(const std::string& device) const;
  void issue_orders();
  void lose(const std::string& device, const std::string& why);
  void end(Outcome outcome);
  void send(const std::string& device, Message message);
  Member* find_by_key(const std::string& key);

  const Program& program_;
  const Experiment& experiment_;
  Deployment deployment_;
  Options options_;
  Feeder feeder_;
  Ledger ledger_;
  Effects effects_;
  double now_ms_ = 0;
  double next_heartbeat_ms_ = 0;
  Phase phase_ = Phase::joining;
  int64_t generation_ = 0;
  std::map<std::string, Member> members_;
  Names reported_missing_;
  TensorMap weights_;
};

}  // namespace baton
