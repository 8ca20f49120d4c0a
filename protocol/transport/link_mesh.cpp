#include "baton/protocol/transport/link_mesh.h"

#include "baton/engine/platform/system.h"

namespace baton {
namespace {

// A flood on one socket must not starve the others or the clock.
constexpr int kFramesAtOnce = 256;
constexpr size_t kMostInbound = 4096;
// One failed handshake may be a connection that happened to drop.
constexpr int kRejectionsToBelieve = 3;

/// Nothing unless the frame is a Greeting.
std::optional<uint64_t> greeting_stream(std::string_view bytes) {
  constexpr size_t kLongest = 128;
  try {
    uint64_t stream = 0;
    if (bytes.size() <= kLongest &&
        std::holds_alternative<Greeting>(decode_frame(std::string(bytes), &stream)))
      return stream;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// What went through shared memory counts as traffic too.
int64_t shared_bytes_of(const Frame& frame) {
  const auto* chunk = std::get_if<Chunk>(&frame);
  return chunk == nullptr ? 0 : chunk->shared_bytes;
}

}  // namespace

LinkMesh::LinkMesh(std::unique_ptr<Carrier> carrier, Spool spool, Distance distance)
    : carrier_(std::move(carrier)),
      spool_(std::move(spool)),
      listener_(carrier_->reception()),
      uplink_{
          .distance = distance, .control = carrier_->dial_orchestrator(), .link = Link(spool_, distance)} {}

Usage LinkMesh::usage() const {
  Usage usage = usage_;
  usage.peak_rss_bytes = peak_rss_bytes();
  usage.rss_bytes = rss_bytes();
  return usage;
}

void LinkMesh::open_bulk() {
  uplink_.bulk = carrier_->dial_orchestrator();
  uplink_.bulk->send(encode_frame(Greeting{}));
}

void LinkMesh::redial() {
  neighbours_.clear();
  uplink_.bulk.reset();
  uplink_.link = Link(spool_, uplink_.distance);
  shaper_ = {};
  events_.clear();
  uplink_.control = carrier_->dial_orchestrator();
}

void LinkMesh::connect(const std::vector<Peer>& peers, uint64_t run) {
  for (const auto& entry : neighbours_) shaper_.forget(Party::device(entry.first));
  neighbours_.clear();
  for (const Peer& peer : peers) connect_peer(peer, run);
}

void LinkMesh::connect_peer(const Peer& peer, uint64_t run) {
  shaper_.forget(Party::device(peer.name));
  // Two agents that are both on the orchestrator's machine are on one machine. If neither listens,
  // all goes through the relay, as the user has asked.
  const bool can_connect = listener_ != nullptr || !peer.address.empty();
  Neighbour neighbour{.peer = peer,
                      .stream = run + peer.link,
                      .seal = Seal(carrier_->keys(), peer.key),
                      .link = Link(spool_, can_connect ? uplink_.distance : Distance::remote)};
  neighbour.dialer = carrier_->dial(peer);
  neighbours_.insert_or_assign(peer.name, std::move(neighbour));
}

void LinkMesh::send(const Party& to, const Envelope& envelope) {
  if (!to.is_orchestrator() && !neighbours_.contains(to.name())) return;
  link_to(to).send(envelope);
  flush(to);
}

Link& LinkMesh::link_to(const Party& party) {
  return party.is_orchestrator() ? uplink_.link : neighbours_.at(party.name()).link;
}

void LinkMesh::flush(const Party& to) {
  const Emulation& emulation =
      to.is_orchestrator() ? uplink_.emulation : neighbours_.at(to.name()).peer.emulation;
  while (auto frame = link_to(to).next_frame()) {
    if (Shaper::applies(emulation)) {
      shaper_.hold(monotonic_ms(), emulation,
                   {.party = to, .is_incoming = false, .frame = *std::move(frame)});
    } else {
      emit(to, *std::move(frame));
    }
  }
}

void LinkMesh::emit(const Party& to, Frame frame) {
  usage_.sent_bytes += shared_bytes_of(frame);
  if (!to.is_orchestrator()) return emit_to_neighbour(neighbours_.at(to.name()), std::move(frame));
  Channel& dialer = std::holds_alternative<Chunk>(frame) ? uplink_.bulk_or_control() : *uplink_.control;
  std::string bytes = encode_frame(std::move(frame));
  usage_.sent_bytes += std::ssize(bytes);
  dialer.send(std::move(bytes));
}

// The best way that there is: our connection to the peer, its connection to us, or the orchestrator's relay.
void LinkMesh::emit_to_neighbour(Neighbour& neighbour, Frame frame) {
  std::string bytes = encode_frame(std::move(frame), neighbour.stream);
  usage_.sent_bytes += std::ssize(bytes);
  if (neighbour.is_dialled) return neighbour.dialer->send(std::move(bytes));
  const auto inbound = inbound_.find(neighbour.peer.key);
  if (inbound != inbound_.end() && inbound->second.stream == neighbour.stream) {
    if (listener_->send(inbound->second.route, std::move(bytes))) return;
    inbound_.erase(inbound);
    report_broken(Party::device(neighbour.peer.name));
    return;
  }
  usage_.relayed_bytes += std::ssize(bytes);
  uplink_.bulk_or_control().send(encode_frame(Relay{neighbour.peer.key, neighbour.seal.close(bytes)}));
}

void LinkMesh::report_broken(const Party& party) {
  const uint64_t link = party.is_orchestrator() ? 0 : neighbours_.at(party.name()).peer.link;
  events_.emplace_back(MeshBroken{party, link});
}

std::vector<MeshEvent> LinkMesh::poll(const std::vector<int>& descriptors, double timeout_ms) {
  carrier_->wait(descriptors, events_.empty() ? shaper_.wait_ms(monotonic_ms(), timeout_ms) : 0);
  while (auto held = shaper_.release(monotonic_ms())) {
    if (held->is_incoming) {
      accept(held->party, std::move(held->frame));
    } else {
      emit(held->party, std::move(held->frame));
    }
  }
  poll_orchestrator(*uplink_.control);
  if (uplink_.bulk) poll_orchestrator(*uplink_.bulk);
  for (auto& entry : neighbours_) {
    if (entry.second.dialer) poll_neighbour(entry.second);
  }
  if (listener_ != nullptr) poll_listener();
  return std::exchange(events_, {});
}

void LinkMesh::poll_orchestrator(Channel& dialer) {
  while (const auto change = dialer.next_change()) {
    if (change == Channel::Change::broken) report_broken(Party::orchestrator());
    // Only the control connection says Hello, so only its handshakes matter.
    if (&dialer != uplink_.control.get()) continue;
    if (change == Channel::Change::connected) events_.emplace_back(MeshConnected{});
    uplink_.rejections = change == Channel::Change::rejected ? uplink_.rejections + 1 : 0;
    if (uplink_.rejections != kRejectionsToBelieve) continue;
    events_.emplace_back(MeshRejected{
        error(Code::token, "the token was not accepted: what listens at {} is not the run that issued it",
              carrier_->orchestrator_address())
            .hint("each run has its own token; take 'join-token' from the folder of the run that you want to "
                  "join")});
  }
  for (int count = 0; count < kFramesAtOnce; ++count) {
    auto bytes = dialer.receive();
    if (!bytes) break;
    decode(Party::orchestrator(), *std::move(bytes));
  }
}

void LinkMesh::poll_neighbour(Neighbour& neighbour) {
  const Party party = Party::device(neighbour.peer.name);
  while (const auto change = neighbour.dialer->next_change()) {
    neighbour.is_dialled = change == Channel::Change::connected;
    if (neighbour.is_dialled) neighbour.dialer->send(encode_frame(Greeting{}, neighbour.stream));
    if (change == Channel::Change::broken) report_broken(party);
  }
  for (int count = 0; count < kFramesAtOnce; ++count) {
    auto bytes = neighbour.dialer->receive();
    if (!bytes) break;
    decode(party, *std::move(bytes));
  }
}

void LinkMesh::poll_listener() {
  for (int count = 0; count < kFramesAtOnce; ++count) {
    auto arrival = listener_->receive();
    if (!arrival) break;
    const Neighbour* neighbour = find_by_key(arrival->key);
    const std::optional<uint64_t> stream = greeting_stream(arrival->bytes);
    // Any key may connect, so strangers get only so much room.
    const bool has_room = neighbour != nullptr || inbound_.size() < kMostInbound;
    if (stream && has_room) inbound_[arrival->key] = {arrival->route, *stream};
    if (neighbour != nullptr) decode(Party::device(neighbour->peer.name), std::move(arrival->bytes));
  }
}

const LinkMesh::Neighbour* LinkMesh::find_by_key(const std::string& key) const {
  for (const auto& entry : neighbours_) {
    if (entry.second.peer.key == key) return &entry.second;
  }
  return nullptr;
}

void LinkMesh::decode(const Party& from, std::string bytes) {
  try {
    uint64_t stream = 0;
    const int64_t size = std::ssize(bytes);
    Frame frame = decode_frame(std::move(bytes), &stream);
    const bool is_of_another_link = !from.is_orchestrator() && stream != neighbours_.at(from.name()).stream;
    if (is_of_another_link) return;
    if (const auto* relay = std::get_if<Relay>(&frame); relay != nullptr && from.is_orchestrator()) {
      const Neighbour* sender = find_by_key(relay->peer);
      if (sender == nullptr) return;
      if (auto plain = sender->seal.open(relay->data))
        decode(Party::device(sender->peer.name), *std::move(plain));
      return;
    }
    usage_.received_bytes += size + shared_bytes_of(frame);
    // The orchestrator emulates nothing, so this end slows both directions of the link to it.
    if (from.is_orchestrator() && Shaper::applies(uplink_.emulation)) {
      shaper_.hold(monotonic_ms(), uplink_.emulation,
                   {.party = from, .is_incoming = true, .frame = std::move(frame)});
    } else {
      accept(from, std::move(frame));
    }
  } catch (const OtherVersion& mismatch) {
    if (from.is_orchestrator())
      events_.emplace_back(MeshRejected{mismatch.hint("use the same release of Baton on all devices")});
  } catch (const StorageError&) {
    throw;
  } catch (const Error&) {
    // A malformed frame is dropped.
    return;
  }
}

void LinkMesh::accept(const Party& from, Frame frame) {
  if (std::holds_alternative<Chunk>(frame)) {
    ++usage_.chunks;
    if (from.is_orchestrator()) events_.emplace_back(MeshActive{});
  }
  try {
    for (Envelope& envelope : link_to(from).receive(std::move(frame)))
      events_.emplace_back(MeshMessage{from, std::move(envelope)});
    // The frame may have been a credit, or have earned one.
    flush(from);
  } catch (const StorageError&) {
    throw;
  } catch (const Error&) {
    // A malformed chunk leaves a gap in its stream, which only a new link mends.
    if (link_to(from).damaged()) report_broken(from);
  }
}

}  // namespace baton
