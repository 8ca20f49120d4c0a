#include "baton/protocol/privacy/lots.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "baton/engine/base/elementary.h"
#include "baton/engine/model/lot.h"

namespace baton {
namespace {

using KeyWords = std::array<std::uint16_t, LotLayout::kKeyWords>;

}  // namespace

// The gaps between two members are geometric, so the time follows the lot and not the data set.
Ints poisson_sample(int64_t count, double chance, const Secret& secret) {
  SecretStream stream(secret);
  const auto gap = [&] {
    return chance < 1 ? std::floor(elementary::log(stream.uniform()) / elementary::log1p(-chance)) : 0;
  };
  Ints members;
  double next = gap();
  while (next < static_cast<double>(count)) {
    members.push_back(static_cast<int64_t>(next));
    next += 1 + gap();
  }
  return members;
}

// By Chernoff's bound.
int64_t most_in_lot(int64_t samples, int64_t expected) {
  const auto mean = static_cast<double>(expected);
  const auto rarity = [&](double size) { return (size * elementary::log(size / mean)) - size + mean; };
  int64_t most = expected;
  while (most < samples && rarity(static_cast<double>(most)) < 50) ++most;
  return most;
}

Secret secret_of_client(const Secret& secret, int client) {
  return secret.derive(fmt::format("client {}", client));
}

Lot::Lot(int64_t samples, int64_t expected, const Secret& secret, uint64_t draw)
    : secret_(secret.derive(fmt::format("step {}", draw))),
      members_(poisson_sample(samples, static_cast<double>(expected) / static_cast<double>(samples),
                              secret_.derive("members"))) {}

Ints Lot::fill(int64_t places) {
  Ints order(places);
  std::iota(order.begin(), order.end(), 0);
  SecretStream stream(secret_.derive("places"));
  // Values that are not finite get past the mask, so the other places repeat a member.
  Ints rows(places, members_.empty() ? 0 : members_[0]);
  is_member_.assign(places, 0);
  for (int64_t index = 0; index < std::min(size(), places); ++index) {
    std::swap(order[index], order[index + (stream.word() % static_cast<uint64_t>(places - index))]);
    rows[order[index]] = members_[index];
    is_member_[order[index]] = 1;
  }
  return rows;
}

Tensor Lot::input(std::span<const double> term_weights, int64_t first, int64_t count) const {
  BATON_CHECK(first + count <= std::ssize(is_member_));
  const auto key = std::bit_cast<KeyWords>(secret_.derive("noise").bytes);
  std::vector<float> values(key.begin(), key.end());
  for (const double weight : term_weights) values.push_back(static_cast<float>(weight));
  values.insert(values.end(), is_member_.begin() + first, is_member_.begin() + first + count);
  return Tensor::floats({std::ssize(values)}, values);
}

Secret noise_key_in(const Tensor& lot) {
  BATON_CHECK(lot.elements() >= LotLayout::kKeyWords);
  KeyWords key{};
  for (size_t index = 0; index < key.size(); ++index)
    key[index] = static_cast<std::uint16_t>(convert_element<int64_t>(lot.at(static_cast<int64_t>(index))));
  return {std::bit_cast<decltype(Secret::bytes)>(key)};
}

}  // namespace baton
