#include "baton/agent/core/connection.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/units.h"

namespace baton {
namespace {

// A closing orchestrator's last message can arrive just after the news that the connection closed.
constexpr double kLastWordsMs = 300;
constexpr const char* kReachIt =
    "check that the run is going, that it has --listen 0.0.0.0:PORT, and that this port is open; "
    "--orchestrator HOST:PORT dials another address";

}  // namespace

// Each attempt waits twice as long as the one before (exponential back-off), so that a very slow link gets
// through in the end.
double Connection::Dialling::attempt_ms() const {
  constexpr double kFirstMs = 2000;
  constexpr double kLongestMs = 30'000;
  return std::min(std::ldexp(kFirstMs, failures), kLongestMs);
}

Connection::Connection(Hello hello, int64_t wait_ms)
    : hello_(std::move(hello)), terms_{.patience_ms = wait_ms}, state_(Dialling{}) {
  auto& dialling = std::get<Dialling>(state_);
  if (wait_ms > 0) dialling.give_up_ms = static_cast<double>(wait_ms);
  deadline_ms_ = dialling.attempt_ms();
}

bool Connection::is_current(const Party& from, const Envelope& envelope) const {
  // A client that returns joins the same generation again, so only the session tells its old orders from new.
  return envelope.run == run_ && (!from.is_orchestrator() || envelope.session == hello_.session);
}

void Connection::note_hello(double now_ms) {
  deadline_ms_ = now_ms + std::get<Dialling>(state_).attempt_ms();
}

void Connection::admit(double now_ms, uint64_t run, const Welcome& welcome) {
  run_ = run;
  terms_ = welcome;
  state_ = Admitted{};
  note_sign_of_life(now_ms);
}

void Connection::note_sign_of_life(double now_ms) {
  const auto* admitted = std::get_if<Admitted>(&state_);
  if (admitted != nullptr && !admitted->has_closed)
    deadline_ms_ = now_ms + static_cast<double>(terms_.heartbeat_timeout_ms);
}

void Connection::note_closed(double now_ms) {
  if (auto* admitted = std::get_if<Admitted>(&state_)) admitted->has_closed = true;
  deadline_ms_ = std::min(deadline_ms_, now_ms + kLastWordsMs);
}

void Connection::redial(double now_ms) {
  if (auto* dialling = std::get_if<Dialling>(&state_)) {
    ++dialling->failures;
  } else {
    state_ = Dialling{.give_up_ms = now_ms + static_cast<double>(terms_.patience_ms)};
  }
  ++hello_.session;
  deadline_ms_ = now_ms + std::get<Dialling>(state_).attempt_ms();
}

std::optional<Error> Connection::reason_to_give_up(double now_ms) const {
  const auto* dialling = std::get_if<Dialling>(&state_);
  if (dialling == nullptr || !dialling->give_up_ms || now_ms <= *dialling->give_up_ms) return std::nullopt;
  const double patience_s = static_cast<double>(terms_.patience_ms) / 1000;
  const bool was_ever_admitted = terms_.heartbeat_timeout_ms > 0;
  if (!was_ever_admitted)
    return error(Code::lost, "no orchestrator has answered within {}", format_seconds(patience_s))
        .hint(kReachIt);
  return error(Code::lost, "the orchestrator has been gone for {}", format_clock(patience_s))
      .hint("start this agent again once the run is resumed");
}

std::optional<std::string> Connection::explain_overdue() const {
  if (const auto* admitted = std::get_if<Admitted>(&state_)) {
    if (admitted->has_closed) return "the connection to the orchestrator closed; dialling again";
    return fmt::format("the orchestrator has been silent for {} ms; dialling again",
                       terms_.heartbeat_timeout_ms);
  }
  if (std::get<Dialling>(state_).failures > 0) return std::nullopt;
  return fmt::format("no answer yet, and it goes on dialling: {}", kReachIt);
}

bool Connection::take_heartbeat_turn(double now_ms) {
  auto* admitted = std::get_if<Admitted>(&state_);
  if (admitted == nullptr || now_ms < admitted->next_heartbeat_ms) return false;
  admitted->next_heartbeat_ms = now_ms + heartbeat_interval_ms(terms_.heartbeat_timeout_ms);
  return true;
}

void Connection::check_invariants() const {
  // Without a deadline, the agent could wait for ever without a word.
  BATON_CHECK(std::isfinite(deadline_ms_));
  if (is_admitted()) BATON_CHECK(terms_.session == hello_.session);
}

}  // namespace baton
