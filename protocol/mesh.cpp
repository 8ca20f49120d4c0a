#include "baton/protocol/mesh.h"

#include "baton/engine/platform/system.h"

namespace baton {
namespace {

// A flood on one socket must not starve the others or the clock.
constexpr int kFramesAtOnce = 256;
constexpr size_t kMostRoutes = 4096;
// One failed handshake may be a connection that happened to drop.
constexpr int kRejectionsToBelieve = 3;

/// Nothing unless the frame is a Greeting.
std::optional<uint64_t> greeting_stream(std::string_view bytes) {
  constexpr size_t kLongest = 128;
  try {
    uint64_t stream = 0;
    if (bytes.size() <= kLongest && std::holds_alternative<Greeting>(decode_frame(bytes, &stream)))
      return stream;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Mesh::Mesh(KeyPair keys, Address orchestrator, std::string orchestrator_key, bool listen)
    : network_(std::move(keys)),
      orchestrator_(std::move(orchestrator)),
      orchestrator_key_(std::move(orchestrator_key)) {
  redial();
  if (!listen) return;
  const bool version6 = orchestrator_.host.find(':') != std::string::npos;
  const char* loopback = version6 ? "::1" : "127.0.0.1";
  const char* everywhere = version6 ? "::" : "0.0.0.0";
  listener_ =
      std::make_unique<Listener>(network_, Address{orchestrator_.is_loopback() ? loopback : everywhere});
}

Usage Mesh::usage() const {
  Usage usage = usage_;
  usage.peak_rss_bytes = peak_rss_bytes();
  usage.rss_bytes = rss_bytes();
  return usage;
}

void Mesh::open_bulk() {
  bulk_ = std::make_unique<Dialer>(network_, orchestrator_, orchestrator_key_);
  bulk_->send(encode_frame(Greeting{}));
}

void Mesh::redial() {
  neighbours_.clear();
  bulk_.reset();
  uplink_ = {};
  shaper_.clear(std::nullopt);
  events_.clear();
  control_ = std::make_unique<Dialer>(network_, orchestrator_, orchestrator_key_);
}

void Mesh::connect(const std::vector<Peer>& peers, uint64_t stream) {
  neighbours_.clear();
  stream_ = stream;
  shaper_.clear(kOrchestrator);
  for (const Peer& peer : peers) {
    Neighbour neighbour{peer.key, Seal(network_.keys(), peer.key), peer.emulation};
    if (!peer.address.empty())
      neighbour.dialer = std::make_unique<Dialer>(network_, Address::parse(peer.address), peer.key);
    neighbours_.insert_or_assign(peer.name, std::move(neighbour));
  }
}

void Mesh::send(const std::string& to, const Envelope& envelope) {
  if (to != kOrchestrator && !neighbours_.contains(to)) return;
  link_to(to).send(envelope);
  flush(to);
}

void Mesh::flush(const std::string& to) {
  const Emulation& emulation = to == kOrchestrator ? emulation_ : neighbours_.at(to).emulation;
  while (auto frame = link_to(to).next_frame())
    Shaper::applies(emulation) ? shaper_.hold(monotonic_ms(), emulation, {to, false, *std::move(frame)})
                               : emit(to, *frame);
}

void Mesh::emit(const std::string& to, const Frame& frame) {
  std::string bytes = encode_frame(frame, stream_);
  usage_.sent_bytes += std::ssize(bytes);
  if (to != kOrchestrator) return transmit(to, neighbours_.at(to), std::move(bytes));
  (bulk_ && std::holds_alternative<Chunk>(frame) ? *bulk_ : *control_).send(std::move(bytes));
}

void Mesh::transmit(const std::string& to, Neighbour& neighbour, std::string bytes) {
  if (neighbour.dialled) return neighbour.dialer->send(std::move(bytes));
  if (const auto route = routes_.find(neighbour.key);
      route != routes_.end() && route->second.stream == stream_) {
    if (listener_->send(route->second.route, std::move(bytes))) return;
    routes_.erase(route);
    events_.emplace_back(Broken{to});
    return;
  }
  usage_.relayed_bytes += std::ssize(bytes);
  (bulk_ ? *bulk_ : *control_).send(encode_frame(Relay{neighbour.key, neighbour.seal.close(bytes)}));
}

std::vector<Mesh::Event> Mesh::poll(const std::vector<int>& descriptors, double timeout_ms) {
  network_.wait(descriptors, events_.empty() ? shaper_.wait_ms(monotonic_ms(), timeout_ms) : 0);
  while (auto held = shaper_.release(monotonic_ms()))
    held->is_incoming ? accept(held->party, std::move(held->frame)) : emit(held->party, held->frame);
  poll_orchestrator(*control_);
  if (bulk_) poll_orchestrator(*bulk_);
  for (auto& [name, neighbour] : neighbours_) {
    if (neighbour.dialer) poll_neighbour(name, neighbour);
  }
  if (listener_) poll_listener();
  return std::exchange(events_, {});
}

void Mesh::poll_orchestrator(Dialer& dialer) {
  while (const auto change = dialer.next_change()) {
    if (change == Dialer::Change::broken) events_.emplace_back(Broken{kOrchestrator});
    if (&dialer != control_.get()) continue;
    if (change == Dialer::Change::connected) events_.emplace_back(Connected{});
    rejections_ = change == Dialer::Change::rejected ? rejections_ + 1 : 0;
    if (rejections_ != kRejectionsToBelieve) continue;
    events_.emplace_back(Rejected{
        error(Code::token, "the token was not accepted: what listens at {} is not the run that issued it",
              orchestrator_.text())
            .hint("each run has its own token; take 'join-token' from the folder of the run that you want to "
                  "join")});
  }
  for (int count = 0; count < kFramesAtOnce; ++count) {
    const auto bytes = dialer.receive();
    if (!bytes) break;
    take(kOrchestrator, *bytes);
  }
}

void Mesh::poll_neighbour(const std::string& name, Neighbour& neighbour) {
  while (const auto change = neighbour.dialer->next_change()) {
    neighbour.dialled = change == Dialer::Change::connected;
    if (neighbour.dialled) neighbour.dialer->send(encode_frame(Greeting{}, stream_));
    if (change == Dialer::Change::broken) events_.emplace_back(Broken{name});
  }
  for (int count = 0; count < kFramesAtOnce; ++count) {
    const auto bytes = neighbour.dialer->receive();
    if (!bytes) break;
    take(name, *bytes);
  }
}

void Mesh::poll_listener() {
  for (int count = 0; count < kFramesAtOnce; ++count) {
    const auto arrival = listener_->receive();
    if (!arrival) break;
    const std::string* name = name_of(arrival->key);
    if (const auto stream = greeting_stream(arrival->bytes);
        stream && (name != nullptr || routes_.size() < kMostRoutes)) {
      routes_[arrival->key] = {arrival->route, *stream};
    }
    if (name != nullptr) take(*name, arrival->bytes);
  }
}

const std::string* Mesh::name_of(const std::string& key) const {
  for (const auto& [name, neighbour] : neighbours_) {
    if (neighbour.key == key) return &name;
  }
  return nullptr;
}

void Mesh::take(const std::string& from, std::string_view bytes) {
  try {
    uint64_t stream = 0;
    Frame frame = decode_frame(bytes, &stream);
    if (from != kOrchestrator && stream != stream_) return;
    if (const auto* relay = std::get_if<Relay>(&frame); relay != nullptr && from == kOrchestrator) {
      const std::string* name = name_of(relay->peer);
      if (name == nullptr) return;
      if (const auto plain = neighbours_.at(*name).seal.open(relay->data)) take(*name, *plain);
      return;
    }
    usage_.received_bytes += std::ssize(bytes);
    if (from != kOrchestrator || !Shaper::applies(emulation_)) return accept(from, std::move(frame));
    shaper_.hold(monotonic_ms(), emulation_, {from, true, std::move(frame)});
  } catch (const OtherVersion& mismatch) {
    if (from == kOrchestrator)
      events_.emplace_back(Rejected{mismatch.hint("use the same release of Baton on all devices")});
  } catch (const Error&) {
    // A malformed frame is dropped.
    return;
  }
}

void Mesh::accept(const std::string& from, Frame frame) {
  if (std::holds_alternative<Chunk>(frame)) {
    ++usage_.chunks;
    if (from == kOrchestrator) events_.emplace_back(Activity{});
  }
  try {
    for (Envelope& envelope : link_to(from).receive(std::move(frame)))
      events_.emplace_back(Delivery{from, std::move(envelope)});
    flush(from);
  } catch (const Error&) {
    // A malformed chunk leaves a gap in its stream, which only a new link mends.
    if (link_to(from).damaged()) events_.emplace_back(Broken{from});
  }
}

}  // namespace baton
