// The Carrier on WebSockets, in a browser or outside one. It reaches only the orchestrator, so all frames to
// other agents go sealed through the relay.
#pragma once

#include "baton/protocol/transport/channel.h"

namespace baton {

/// Binary messages, in order. What it is given before it has opened goes out afterwards. No call blocks.
class WebSocket {
 public:
  virtual ~WebSocket() = default;

  virtual std::optional<std::string> receive() = 0;
  virtual void send(std::string bytes) = 0;
  /// It has failed or closed, and all its messages have been received.
  virtual bool has_ended() = 0;
};

class WebCarrier : public Carrier {
 public:
  WebCarrier(KeyPair keys, std::string orchestrator_key)
      : keys_(std::move(keys)), orchestrator_key_(std::move(orchestrator_key)) {}

  /// To the orchestrator.
  virtual std::unique_ptr<WebSocket> open_socket() = 0;

  const KeyPair& keys() const final { return keys_; }
  std::unique_ptr<Channel> dial_orchestrator() final;
  std::unique_ptr<Channel> dial(const Peer& /*peer*/) final { return nullptr; }
  Reception* reception() const final { return nullptr; }

 private:
  KeyPair keys_;
  std::string orchestrator_key_;
};

}  // namespace baton
