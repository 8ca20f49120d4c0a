// An agent's standing with the orchestrator: dialling or admitted, and how long it waits in either state.
// Pure logic.
#pragma once

#include <optional>
#include <variant>

#include "baton/protocol/messages/messages.h"

namespace baton {

/// Lives as long as the agent stays in a run. Each redial begins a new session.
class Connection {
 public:
  /// Time counts from 0. It gives up after `wait_ms` without a first answer, unless that is 0.
  Connection(Hello hello, int64_t wait_ms);

  /// With the current session.
  const Hello& hello() const { return hello_; }
  bool is_admitted() const { return std::holds_alternative<Admitted>(state_); }
  /// Of the last Welcome.
  uint64_t run() const { return run_; }
  /// How long the agent may dial an orchestrator that is gone; 0 for ever.
  int64_t patience_ms() const { return terms_.patience_ms; }
  /// Whether an admitted agent may act on this envelope, which a stale one fails.
  bool is_current(const Party& from, const Envelope& envelope) const;

  /// The handshake has succeeded and the Hello goes out, so the wait for a Welcome begins again.
  void note_hello(double now_ms);
  void admit(double now_ms, uint64_t run, const Welcome& welcome);
  /// Something has come from the orchestrator.
  void note_sign_of_life(double now_ms);
  void note_closed(double now_ms);
  /// Begins a new session.
  void redial(double now_ms);

  /// Set once the agent has dialled for as long as it may.
  std::optional<Error> reason_to_give_up(double now_ms) const;
  /// Whether to redial: the orchestrator is silent, the connection has closed, or an attempt got no answer.
  bool is_overdue(double now_ms) const { return now_ms > deadline_ms_; }
  /// What to tell the owner about an overdue connection. Of many attempts in a row, only the first is told.
  std::optional<std::string> explain_overdue() const;
  /// True once in each interval between heartbeats.
  bool take_heartbeat_turn(double now_ms);

  void check_invariants() const;

 private:
  struct Dialling {
    /// The attempts that got no answer.
    int failures = 0;
    std::optional<double> give_up_ms;

    /// How long this attempt waits for a Welcome.
    double attempt_ms() const;
  };
  struct Admitted {
    double next_heartbeat_ms = 0;
    /// The transport says that the connection has closed, so no message puts the deadline off any more.
    bool has_closed = false;
  };

  Hello hello_;
  uint64_t run_ = 0;
  /// Before the first Welcome, only the patience is set.
  Welcome terms_;
  std::variant<Dialling, Admitted> state_;
  /// When to give up on this connection, or on this attempt to make one.
  double deadline_ms_ = 0;
};

}  // namespace baton
