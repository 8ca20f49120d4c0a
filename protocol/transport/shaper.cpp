#include "baton/protocol/transport/shaper.h"

#include <algorithm>

namespace baton {

void Shaper::hold(double now_ms, const Emulation& link, Held held) {
  double sent_ms = now_ms;
  if (const auto* chunk = std::get_if<Chunk>(&held.frame); chunk != nullptr && link.bytes_per_s > 0) {
    double& free_ms = free_ms_[{held.party, held.is_incoming}];
    const double sending_ms = static_cast<double>(chunk->size()) / link.bytes_per_s * 1000;
    sent_ms = std::max(free_ms, now_ms) + sending_ms;
    free_ms = sent_ms;
  }
  held_.emplace(sent_ms + link.latency_ms, std::move(held));
}

std::optional<Shaper::Held> Shaper::release(double now_ms) {
  if (held_.empty() || held_.begin()->first > now_ms) return std::nullopt;
  return std::move(held_.extract(held_.begin()).mapped());
}

double Shaper::wait_ms(double now_ms, double longest_ms) const {
  return held_.empty() ? longest_ms : std::clamp(held_.begin()->first - now_ms, 0.0, longest_ms);
}

void Shaper::forget(const Party& party) {
  std::erase_if(held_, [&](const auto& entry) { return entry.second.party == party; });
  std::erase_if(free_ms_, [&](const auto& entry) { return entry.first.first == party; });
}

}  // namespace baton
