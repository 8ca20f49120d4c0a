#include "baton/agent/link_prober.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace baton {
namespace {

constexpr int kSmallPings = 3;
constexpr int64_t kFirstBytes = 16 << 10;
constexpr int64_t kMostBytes = 1 << 20;
/// Long enough that a burst allowance or a clock's tick does not decide the result.
constexpr double kLongEnoughMs = 60;
constexpr double kPatienceMs = 3000;

}  // namespace

Outgoing LinkProber::ping(double now_ms, int64_t bytes) {
  ++pings_;
  sent_ms_ = now_ms;
  sent_bytes_ = bytes;
  // Never written, so it takes no memory.
  static std::array<std::byte, kMostBytes> zeros;
  return {parties_.back(), Ping{++number_, Tensor::wrap({DType::u8, {bytes}}, zeros.data())}};
}

Outgoing LinkProber::next_party(double now_ms) {
  if (number_ > 0) parties_.pop_back();
  is_done_ = parties_.empty();
  pings_ = 0;
  begun_ms_ = now_ms;
  round_trip_ms_ = INFINITY;
  return is_done_ ? Outgoing{Party::orchestrator(), report_} : ping(now_ms, 0);
}

std::optional<Outgoing> LinkProber::tick(double now_ms) {
  if (is_done_ || (number_ > 0 && now_ms - sent_ms_ < kPatienceMs)) return std::nullopt;
  // It is at most this fast.
  if (sent_bytes_ > 0)
    report_.links[parties_.back()] = {static_cast<double>(sent_bytes_) / kPatienceMs * 1000,
                                      round_trip_ms_ / 2000};
  return next_party(now_ms);
}

std::optional<Outgoing> LinkProber::take(double now_ms, const Party& from, const Pong& pong) {
  if (is_done_ || number_ == 0 || from != parties_.back() || pong.number != number_) return std::nullopt;
  if (sent_bytes_ == 0) {
    round_trip_ms_ = std::min(round_trip_ms_, now_ms - sent_ms_);
    return ping(now_ms, pings_ < kSmallPings && round_trip_ms_ < kLongEnoughMs ? 0 : kFirstBytes);
  }
  const double took_ms = std::max(now_ms - sent_ms_ - round_trip_ms_, 0.01);
  const double bytes_per_s = static_cast<double>(sent_bytes_) / took_ms * 1000;
  const bool is_late = now_ms - begun_ms_ > kPatienceMs;
  if (took_ms < kLongEnoughMs && sent_bytes_ < kMostBytes && !is_late) {
    report_.links.erase(from);
    return ping(now_ms, 4 * sent_bytes_);
  }
  // A pause in either process can only make a link look slower, so the better of two counts.
  const auto [known, is_first] =
      report_.links.try_emplace(from, LinkSpeed{bytes_per_s, round_trip_ms_ / 2000});
  known->second.bytes_per_s = std::max(known->second.bytes_per_s, bytes_per_s);
  return is_first && !is_late ? ping(now_ms, sent_bytes_) : next_party(now_ms);
}

}  // namespace baton
