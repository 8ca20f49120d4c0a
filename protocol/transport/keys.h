// Identities, the join token, and sealing for the relay. Keys are Curve25519, written in ZeroMQ's 40-letter
// Z85.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <cstdint>
#include "baton/protocol/transport/address.h"

namespace baton {

inline constexpr std::size_t kKeyLetters = 40;

struct KeyPair {
  std::string public_key;
  std::string secret_key;

  static KeyPair generate();
  /// Makes the file, readable by its owner alone, if it is not there.
  static KeyPair load_or_create(const std::filesystem::path& file);
  void save(const std::filesystem::path& file) const;
  /// A number that follows from the secret key and the purpose, and tells nothing of the key.
  std::uint64_t derive(std::string_view purpose) const;
};

/// From the system's secure generator.
std::string random_bytes(std::size_t count);
std::uint64_t random_number();
/// Takes the same time wherever the two differ.
bool same_secret(std::string_view a, std::string_view b);

/// All that an agent needs to join a run.
struct Token {
  Address address;
  std::string orchestrator_key;
  std::string secret;

  static constexpr std::size_t kSecretBytes = 16;

  /// One word that is safe in a shell. It has a checksum, so a mistyped token is noticed before any
  /// connection.
  std::string text() const;
  static Token parse(std::string_view text);
};

/// Authenticated encryption between two parties.
class Seal {
 public:
  Seal(const KeyPair& own, const std::string& peer_key);

  std::string close(std::string_view plain) const;
  /// Nothing if it was altered, or sealed by someone else.
  std::optional<std::string> open(std::string_view sealed) const;
  /// The same with a nonce of 24 bytes that both know, and that neither uses twice.
  std::string close(std::string_view plain, std::string_view nonce) const;
  std::optional<std::string> open(std::string_view sealed, std::string_view nonce) const;
  /// To derive other secrets from.
  std::string shared_key() const { return {shared_.begin(), shared_.end()}; }

 private:
  std::array<unsigned char, 32> shared_{};
};

}  // namespace baton
