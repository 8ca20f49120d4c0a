#include "baton/protocol/transport/curve_session.h"

#include "baton/engine/base/error.h"

namespace baton {
namespace {

/// Anything else that connects to the address is told apart by this.
constexpr std::string_view kHello = "baton-curve-1";

std::string nonce_of(bool is_from_client, uint64_t number) {
  return fmt::format("{}{:016x}", is_from_client ? "client: " : "server: ", number);
}

std::string sound(std::optional<std::string> opened) {
  if (!opened) throw error(Code::token, "a message is altered, or not from the holder of the expected key");
  return *std::move(opened);
}

}  // namespace

CurveSession::CurveSession(KeyPair own, std::string server_key)
    : own_(std::move(own)),
      is_client_(true),
      state_(State::awaits_welcome),
      peer_key_(std::move(server_key)) {}

std::string CurveSession::hello() const { return fresh_.public_key + Seal(fresh_, peer_key_).close(kHello); }

std::string CurveSession::shake_hands(std::string_view message) {
  if (state_ == State::awaits_hello) {
    peers_fresh_key_ = message.substr(0, kKeyLetters);
    const Seal from_lasting(own_, peers_fresh_key_);
    if (sound(from_lasting.open(message.substr(kKeyLetters))) != kHello)
      throw error(Code::token, "the handshake is of another version");
    seal_.emplace(fresh_, peers_fresh_key_);
    state_ = State::awaits_initiate;
    return from_lasting.close(fresh_.public_key);
  }
  if (state_ == State::awaits_welcome) {
    peers_fresh_key_ = sound(Seal(fresh_, peer_key_).open(message));
    seal_.emplace(fresh_, peers_fresh_key_);
    state_ = State::established;
    return close(own_.public_key + Seal(own_, peers_fresh_key_).close(fresh_.public_key + peer_key_));
  }
  BATON_CHECK(state_ == State::awaits_initiate);
  const std::string initiate = open(message);
  const std::string claimed = initiate.substr(0, kKeyLetters);
  const Seal to_claimed(fresh_, claimed);
  if (sound(to_claimed.open(initiate.substr(kKeyLetters))) != peers_fresh_key_ + own_.public_key)
    throw error(Code::token, "a key vouches for another connection");
  peer_key_ = claimed;
  state_ = State::established;
  return "";
}

std::string CurveSession::close(std::string_view plain) {
  return seal_.value().close(plain, nonce_of(is_client_, sent_++));
}

std::string CurveSession::open(std::string_view sealed) {
  return sound(seal_.value().open(sealed, nonce_of(!is_client_, received_++)));
}

}  // namespace baton
