#include "baton/agent/core/link_prober.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace baton {
namespace {

constexpr int kSmallPings = 3;
constexpr int64_t kFirstBytes = 16 << 10;
constexpr int64_t kLargestProbeBytes = 1 << 20;
/// Long enough that a burst allowance or a clock's tick does not decide the result.
constexpr double kLongEnoughMs = 60;
constexpr double kPatienceMs = 3000;

}  // namespace

LinkSpeed LinkProber::Trial::speed_if_it_took(double took_ms) const {
  return {.bytes_per_s = static_cast<double>(sent_bytes) / took_ms * 1000, .latency_s = round_trip_ms / 2000};
}

Outgoing LinkProber::ping(double now_ms, Trial& trial, int64_t bytes) {
  ++trial.pings;
  trial.sent_ms = now_ms;
  trial.sent_bytes = bytes;
  // Never written, so it takes no memory.
  static std::array<std::byte, kLargestProbeBytes> zeros;
  return {trial.party, Ping{++number_, Tensor::wrap({DType::u8, {bytes}}, zeros.data())}};
}

Outgoing LinkProber::next_party(double now_ms) {
  trial_.reset();
  if (remaining_.empty()) {
    has_reported_ = true;
    return {Party::orchestrator(), report_};
  }
  Trial& trial = trial_.emplace(Trial{.party = remaining_.back(), .begun_ms = now_ms});
  remaining_.pop_back();
  return ping(now_ms, trial, 0);
}

std::optional<Outgoing> LinkProber::tick(double now_ms) {
  if (has_reported_) return std::nullopt;
  if (trial_) {
    if (now_ms - trial_->sent_ms < kPatienceMs) return std::nullopt;
    // The link answered small pings but has not carried this one yet, so it is at most this fast.
    if (trial_->sent_bytes > 0) report_.links[trial_->party] = trial_->speed_if_it_took(kPatienceMs);
  }
  return next_party(now_ms);
}

std::optional<Outgoing> LinkProber::take(double now_ms, const Party& from, const Pong& pong) {
  if (!trial_ || from != trial_->party || pong.number != number_) return std::nullopt;
  return trial_->sent_bytes == 0 ? take_latency(now_ms, *trial_) : take_bandwidth(now_ms, *trial_);
}

Outgoing LinkProber::take_latency(double now_ms, Trial& trial) {
  trial.round_trip_ms = std::min(trial.round_trip_ms, now_ms - trial.sent_ms);
  const bool needs_another = trial.pings < kSmallPings && trial.round_trip_ms < kLongEnoughMs;
  return ping(now_ms, trial, needs_another ? 0 : kFirstBytes);
}

Outgoing LinkProber::take_bandwidth(double now_ms, Trial& trial) {
  const double took_ms = std::max(now_ms - trial.sent_ms - trial.round_trip_ms, 0.01);
  const bool is_out_of_time = now_ms - trial.begun_ms > kPatienceMs;
  if (took_ms < kLongEnoughMs && trial.sent_bytes < kLargestProbeBytes && !is_out_of_time) {
    // If this size took long before, that was a pause and not the link.
    report_.links.erase(trial.party);
    return ping(now_ms, trial, 4 * trial.sent_bytes);
  }
  // A pause in either process can only make a link look slower, so the better of two tries counts.
  const LinkSpeed speed = trial.speed_if_it_took(took_ms);
  const auto [known, is_first_try] = report_.links.try_emplace(trial.party, speed);
  known->second.bytes_per_s = std::max(known->second.bytes_per_s, speed.bytes_per_s);
  if (is_first_try && !is_out_of_time) return ping(now_ms, trial, trial.sent_bytes);
  return next_party(now_ms);
}

}  // namespace baton
