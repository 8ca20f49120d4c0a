#include "baton/protocol/privacy/secure_sum.h"

#include <sodium.h>

#include <algorithm>
#include <bit>

#include "baton/engine/base/error.h"
#include "baton/protocol/privacy/secret_sharing.h"

namespace baton {
namespace {

/// A client's public keys are X25519's. Shares are sealed with the first, and masks agreed on with the
/// second.
enum KeyPlace : std::uint8_t { kSealingKey = 0, kMaskingKey = 32 };
/// Of the seed of its own mask, and of its private masking key.
using SharePair = std::array<FieldElement, 2>;
static_assert(kSealedSharesBytes == sizeof(SharePair) + crypto_secretbox_MACBYTES);

const unsigned char* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

std::string_view as_text(const FieldElement& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

FieldElement private_key(const Secret& secret, KeyPlace place) {
  return element_from(secret.derive(place == kSealingKey ? "sealing key" : "masking key"));
}

FieldElement own_seed(const Secret& secret) { return element_from(secret.derive("own mask")); }

Secret agreed_secret(const FieldElement& own, std::string_view keys, KeyPlace place) {
  Secret shared;
  if (keys.size() != kSumKeysBytes ||
      crypto_box_beforenm(shared.bytes.data(), unsigned_bytes(keys) + place, own.data()) != 0)
    throw error(Code::protocol, "a client's keys for a secure sum are malformed");
  return shared;
}

/// Each key seals one message, so the nonce can be the same.
constexpr std::array<unsigned char, crypto_secretbox_NONCEBYTES> kOnlyNonce{};

Secret seal_between(const Secret& secret, std::string_view keys, int from, int to) {
  return agreed_secret(private_key(secret, kSealingKey), keys, kSealingKey)
      .derive(fmt::format("{} to {}", from, to));
}

void add_pair_stream(Masks& masks, const FieldElement& key, int client, const SumParts::value_type& other) {
  masks.add_stream(agreed_secret(key, other.second, kMaskingKey), client > other.first);
}

}  // namespace

std::vector<int> clients_of(const SumParts& parts) {
  std::vector<int> clients;
  for (const auto& entry : parts) clients.push_back(entry.first);
  return clients;
}

SumParty::SumParty(const Secret& secret, const SumStep& step)
    : step_(step),
      secret_(secret.derive(
          fmt::format("sum {} from step {} as {}", step.attempt, step.first_step, step.client))) {
  if (step.kind == SumStep::Kind::keys) return;
  if (!step.keys.contains(step.client) || step.keys.at(step.client) != keys())
    throw error(Code::protocol, "a secure sum has other keys for this client than its own");
  const int64_t clients = std::ssize(step.keys);
  if (step.threshold < 2 || clients < step.threshold || clients >= int64_t{2} * step.threshold)
    throw error(Code::protocol, "a secure sum of {} client(s) cannot have a threshold of {}", clients,
                step.threshold);
}

std::string SumParty::keys() const {
  std::string both;
  for (const KeyPlace place : {kSealingKey, kMaskingKey}) {
    FieldElement key{};
    BATON_CHECK(crypto_scalarmult_base(key.data(), private_key(secret_, place).data()) == 0);
    both += as_text(key);
  }
  return both;
}

std::string SumParty::shares() const {
  const std::vector<int> holders = clients_of(step_.keys);
  const auto of_seed =
      split_secret(own_seed(secret_), step_.threshold, holders, secret_.derive("seed's shares"));
  const auto of_key = split_secret(private_key(secret_, kMaskingKey), step_.threshold, holders,
                                   secret_.derive("key's shares"));
  std::string sealed(holders.size() * kSealedSharesBytes, '\0');
  for (size_t index = 0; index < holders.size(); ++index) {
    const SharePair pair = {of_seed[index], of_key[index]};
    const Secret seal = seal_between(secret_, step_.keys.at(holders[index]), step_.client, holders[index]);
    crypto_secretbox_easy(reinterpret_cast<unsigned char*>(&sealed[index * kSealedSharesBytes]),
                          reinterpret_cast<const unsigned char*>(&pair), sizeof(pair), kOnlyNonce.data(),
                          seal.bytes.data());
  }
  return sealed;
}

Masks SumParty::masks() const {
  Masks masks;
  masks.add_stream({own_seed(secret_)}, false);
  const FieldElement key = private_key(secret_, kMaskingKey);
  for (const auto& other : step_.keys) {
    if (other.first != step_.client) add_pair_stream(masks, key, step_.client, other);
  }
  return masks;
}

std::string SumParty::reveal() const {
  const std::vector<int> clients = clients_of(step_.keys);
  if (std::ssize(step_.survivors) < step_.threshold || !std::ranges::is_sorted(step_.survivors) ||
      !std::ranges::includes(clients, step_.survivors) || clients_of(step_.sealed) != clients)
    throw error(Code::protocol, "a secure sum has too few survivors to be unmasked");
  std::string revealed;
  for (const auto& [client, sealed] : step_.sealed) {
    SharePair pair{};
    const Secret seal = seal_between(secret_, step_.keys.at(client), client, step_.client);
    if (sealed.size() != kSealedSharesBytes ||
        crypto_secretbox_open_easy(reinterpret_cast<unsigned char*>(&pair), unsigned_bytes(sealed),
                                   sealed.size(), kOnlyNonce.data(), seal.bytes.data()) != 0)
      throw error(Code::protocol, "the shares of client {} for a secure sum have been altered", client);
    revealed += as_text(pair.at(std::ranges::binary_search(step_.survivors, client) ? 0 : 1));
  }
  return revealed;
}

Masks SumTranscript::remaining_masks() const {
  const SecretJoiner joiner(clients_of(revealed));
  Masks masks;
  size_t place = 0;
  for (const int client : clients_of(keys)) {
    std::vector<FieldElement> shares;
    for (const auto& entry : revealed)
      std::copy_n(unsigned_bytes(entry.second) + place, kRevealedShareBytes, shares.emplace_back().begin());
    place += kRevealedShareBytes;
    const FieldElement secret = joiner.join(shares);
    if (hidden.contains(client)) {
      masks.add_stream({secret}, true);
      continue;
    }
    // What it would have added cancels what the survivors have added for it.
    for (const int survivor : clients_of(hidden))
      add_pair_stream(masks, secret, client, *keys.find(survivor));
  }
  return masks;
}

std::vector<WideNumber> SumTranscript::numbers(const Masks& remaining) const {
  std::vector<std::string> parts;
  for (const auto& entry : hidden) parts.push_back(entry.second);
  return remaining.uncover(parts);
}

}  // namespace baton
