#include "support/puppet.h"

#include "baton/engine/base/overloaded.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/wire/codec.h"

namespace baton::test {

Puppet::Puppet(const std::string& token, const std::string& name, DeviceLimits limits, const KeyPair& keys)
    : token_(Token::parse(token)),
      mesh_(keys, token_.address, token_.orchestrator_key, true),
      logic_({name, token_.secret, 0, mesh_.port(), random_number()}),
      worker_(std::move(limits)),
      start_ms_(monotonic_ms()) {}

std::optional<int> Puppet::run(const std::function<Fate(const Job&)>& fate_of) {
  std::optional<int> status;
  bool halts = false;
  bool redialled = false;
  const auto handle = [&](AgentLogic::Event event) {
    for (AgentLogic::Effect& effect : logic_.handle(monotonic_ms() - start_ms_, std::move(event))) {
      std::visit(Overloaded{
                     [&](AgentLogic::Send& send) {
                       if (auto* heartbeat = std::get_if<Heartbeat>(&send.envelope.message))
                         *heartbeat = {mesh_.usage(), worker_.work(), heartbeat->busy};
                       const Packet packet = encode_message(send.envelope);
                       const Tensor payload = packet.payload.moved_to(nullptr);
                       sent_.append(packet.header)
                           .append(reinterpret_cast<const char*>(payload.data()), payload.bytes().size());
                       mesh_.send(send.to, send.envelope);
                     },
                     [&](AgentLogic::Admitted&) { mesh_.open_bulk(); },
                     [&](AgentLogic::Redial&) {
                       mesh_.redial();
                       redialled = true;
                     },
                     [&](AgentLogic::Connect& connect) { mesh_.connect(connect.peers, connect.run); },
                     [&](AgentLogic::ConnectPeer& connect) { mesh_.connect_peer(connect.peer, connect.run); },
                     [&](Job& job) {
                       const Fate fate = fate_of(job_.emplace(std::move(job)));
                       due_ms_ = monotonic_ms() + fate.takes_ms;
                       halts = fate.halts;
                       if (fate.is_void) job_ = RestoreJob{};
                     },
                     [&](AgentLogic::Say&) {},
                     [&](Emulation& emulation) { mesh_.emulate(emulation); },
                     [&](AgentLogic::Exit& exit) { status = exit.status; },
                 },
                 effect);
    }
  };
  while (!status) {
    if (job_ && monotonic_ms() >= due_ms_) {
      if (halts) return std::nullopt;
      handle(worker_.execute(*std::exchange(job_, std::nullopt)));
    }
    redialled = false;
    for (MeshEvent& event : mesh_.poll({}, job_ && monotonic_ms() >= due_ms_ ? 0 : 5)) {
      if (!redialled) std::visit([&](auto& known) { handle(std::move(known)); }, event);
    }
    handle(AgentLogic::Tick{});
    logic_.check_invariants();
  }
  return status;
}

}  // namespace baton::test
