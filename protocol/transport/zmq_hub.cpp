#include "baton/protocol/transport/zmq_hub.h"

namespace baton {

std::vector<HubEvent> ZmqHub::poll(const std::vector<int>& descriptors, double timeout_ms) {
  // A flood must not keep the caller from its clock.
  constexpr int kFramesAtOnce = 256;
  callers_.clear();
  network_.wait(descriptors, events_.empty() ? timeout_ms : 0);
  for (int count = 0; count < kFramesAtOnce; ++count) {
    const auto arrival = listener_.receive();
    if (!arrival) break;
    try {
      take(*arrival);
    } catch (const OtherVersion&) {
      ++dropped_frames_;
      // Any frame of ours tells the other side both versions.
      listener_.send(arrival->route, encode_frame(Greeting{}));
    } catch (const StorageError&) {
      throw;
    } catch (const Error&) {
      ++dropped_frames_;
      if (const auto found = members_.find(arrival->key);
          found != members_.end() && found->second.link.damaged())
        close(arrival->key);
    }
  }
  return std::exchange(events_, {});
}

void ZmqHub::take(const Listener::Arrival& arrival) {
  Frame frame = decode_frame(arrival.bytes);
  const auto found = members_.find(arrival.key);
  if (found == members_.end()) return take_from_stranger(arrival, frame);
  Member& member = found->second;
  if (std::holds_alternative<Greeting>(frame) && member.bulk_route.empty()) {
    member.bulk_route = arrival.route;
    return;
  }
  // A member that has dialled again is a stranger on its new connection, until it is admitted there.
  if (arrival.route != member.control_route && arrival.route != member.bulk_route)
    return take_from_stranger(arrival, frame);
  if (std::holds_alternative<Chunk>(frame)) events_.emplace_back(AgentActive{arrival.key});
  if (auto* relay = std::get_if<Relay>(&frame)) {
    // The frame names its receiver on the way here, and its sender on the way on.
    const std::string receiver = std::move(relay->peer);
    relay->peer = arrival.key;
    transmit(receiver, frame);
    return;
  }
  for (Envelope& envelope : member.link.receive(std::move(frame))) {
    events_.emplace_back(AgentMessage{arrival.key, arrival.host, std::move(envelope)});
  }
  flush(arrival.key);
}

void ZmqHub::take_from_stranger(const Listener::Arrival& arrival, const Frame& frame) {
  const auto* whole = std::get_if<Whole>(&frame);
  if (whole == nullptr) throw error(Code::protocol, "a stranger must say hello first");
  Envelope envelope = decode_message({whole->data});
  if (!std::holds_alternative<Hello>(envelope.message))
    throw error(Code::protocol, "a stranger must say hello first");
  callers_[arrival.key] = {arrival.route, distance_of({arrival.host})};
  events_.emplace_back(AgentMessage{arrival.key, arrival.host, std::move(envelope)});
}

void ZmqHub::admit(const std::string& key) {
  const auto caller = callers_.find(key);
  if (caller == callers_.end()) return;
  members_[key] = {.control_route = caller->second.route, .link = Link(spool_, caller->second.distance)};
  // It was the earlier connection that closed.
  std::erase_if(events_, [&](const HubEvent& event) {
    return std::holds_alternative<AgentClosed>(event) && std::get<AgentClosed>(event).key == key;
  });
}

void ZmqHub::refuse(const std::string& key, const Envelope& envelope) {
  const auto caller = callers_.find(key);
  if (caller != callers_.end())
    listener_.send(caller->second.route, encode_frame(Whole{encode_message(envelope).header}));
}

void ZmqHub::send(const std::string& key, const Envelope& envelope) {
  const auto found = members_.find(key);
  if (found == members_.end()) return;
  found->second.link.send(envelope);
  flush(key);
}

void ZmqHub::flush(const std::string& key) {
  // A frame that cannot be sent closes the connection, and then the member is gone.
  while (members_.contains(key)) {
    const auto frame = members_.at(key).link.next_frame();
    if (!frame) break;
    transmit(key, *frame);
  }
}

void ZmqHub::transmit(const std::string& key, const Frame& frame) {
  const auto found = members_.find(key);
  if (found == members_.end()) return;
  const Member& member = found->second;
  const bool bulk = (std::holds_alternative<Chunk>(frame) || std::holds_alternative<Relay>(frame)) &&
                    !member.bulk_route.empty();
  if (!listener_.send(bulk ? member.bulk_route : member.control_route, encode_frame(frame))) close(key);
}

void ZmqHub::close(const std::string& key) {
  events_.emplace_back(AgentClosed{key});
  members_.erase(key);
}

}  // namespace baton
