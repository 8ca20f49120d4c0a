#include "baton/protocol/transport/zmq_mesh.h"

namespace baton {
namespace {

class ZmqCarrier final : public Carrier {
 public:
  ZmqCarrier(KeyPair keys, Address orchestrator, std::string orchestrator_key, bool listen)
      : network_(std::move(keys)),
        orchestrator_(std::move(orchestrator)),
        orchestrator_key_(std::move(orchestrator_key)) {
    if (!listen) return;
    const bool version6 = network_.needs_ipv6(orchestrator_);
    const char* loopback = version6 ? "::1" : "127.0.0.1";
    const char* everywhere = version6 ? "::" : "0.0.0.0";
    listener_ =
        std::make_unique<Listener>(network_, Address{orchestrator_.is_loopback() ? loopback : everywhere});
  }

  const KeyPair& keys() const override { return network_.keys(); }
  std::string orchestrator_address() const override { return orchestrator_.text(); }
  std::unique_ptr<Channel> dial_orchestrator() override {
    return std::make_unique<Dialer>(network_, orchestrator_, orchestrator_key_);
  }
  std::unique_ptr<Channel> dial(const Peer& peer) override {
    if (peer.address.empty()) return nullptr;
    return std::make_unique<Dialer>(network_, Address::parse(peer.address), peer.key);
  }
  Reception* reception() const override { return listener_.get(); }
  void wait(const std::vector<int>& descriptors, double timeout_ms) override {
    network_.wait(descriptors, timeout_ms);
  }

 private:
  Network network_;
  Address orchestrator_;
  std::string orchestrator_key_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace

ZmqMesh::ZmqMesh(KeyPair keys, Address orchestrator, std::string orchestrator_key, bool listen, Spool spool,
                 Distance distance)
    : LinkMesh(std::make_unique<ZmqCarrier>(std::move(keys), std::move(orchestrator),
                                            std::move(orchestrator_key), listen),
               std::move(spool), distance) {}

}  // namespace baton
