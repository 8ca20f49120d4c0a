// Encryption and authentication for a connection that has none which can be trusted, as a WebSocket through a
// proxy. It takes the steps of CurveZMQ (ZeroMQ's RFC 26), without the cookie that spares a server its state:
//
//   HELLO     the client's fresh key, and a box from that to the server's lasting key
//   WELCOME   the server's fresh key, in a box from its lasting key
//   INITIATE  between the fresh keys: the client's lasting key, and its vouch for the fresh one and the
//   server
//
// All later messages are numbered boxes between the fresh keys, so none can be dropped, repeated or reordered
// unnoticed, and a key that is stolen later opens none of them.
#pragma once

#include "baton/protocol/transport/keys.h"

namespace baton {

class CurveSession {
 public:
  /// The server's end.
  explicit CurveSession(KeyPair own) : own_(std::move(own)) {}
  /// The client's end, which must send hello() first.
  CurveSession(KeyPair own, std::string server_key);

  std::string hello() const;
  bool is_established() const { return state_ == State::established; }
  /// Before that: takes a message of the handshake, and returns the answer, which may be empty. This and
  /// open() throw Code::token for one that is not sound, after which the session is of no use.
  std::string shake_hands(std::string_view message);
  const std::string& peer_key() const { return peer_key_; }

  std::string close(std::string_view plain);
  std::string open(std::string_view sealed);

 private:
  enum class State : uint8_t { awaits_hello, awaits_welcome, awaits_initiate, established };

  KeyPair own_;
  KeyPair fresh_ = KeyPair::generate();
  bool is_client_ = false;
  State state_ = State::awaits_hello;
  std::string peer_key_;
  std::string peers_fresh_key_;
  /// Between the two fresh keys.
  std::optional<Seal> seal_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

}  // namespace baton
