#include "baton/protocol/transport/zmq_hub.h"

namespace baton {

void ZmqHub::listen_too(std::unique_ptr<Reception> reception, int descriptor) {
  other_ = std::move(reception);
  others_descriptor_ = descriptor;
}

std::vector<HubEvent> ZmqHub::poll(const std::vector<int>& descriptors, double timeout_ms) {
  callers_.clear();
  std::vector<int> watched = descriptors;
  if (other_) watched.push_back(others_descriptor_);
  network_.wait(watched, events_.empty() ? timeout_ms : 0);
  take_all(listener_);
  if (other_) take_all(*other_);
  return std::exchange(events_, {});
}

void ZmqHub::take_all(Reception& reception) {
  // A flood must not keep the caller from its clock.
  constexpr int kMostAtOnce = 256;
  for (int count = 0; count < kMostAtOnce; ++count) {
    auto arrival = reception.receive();
    if (!arrival) break;
    const Route route{&reception, arrival->route};
    try {
      take(route, *arrival);
    } catch (const OtherVersion&) {
      ++dropped_frames_;
      // Any frame of ours tells the other side both versions.
      route.send(encode_frame(Greeting{}));
    } catch (const StorageError&) {
      throw;
    } catch (const Error&) {
      ++dropped_frames_;
      if (const auto found = members_.find(arrival->key);
          found != members_.end() && found->second.link.damaged())
        close(arrival->key);
    }
  }
}

void ZmqHub::take(const Route& route, Reception::Arrival& arrival) {
  Frame frame = decode_frame(std::move(arrival.bytes));
  const auto found = members_.find(arrival.key);
  if (found == members_.end()) return take_from_stranger(route, arrival, frame);
  Member& member = found->second;
  if (std::holds_alternative<Greeting>(frame) && member.bulk_route.reception == nullptr) {
    member.bulk_route = route;
    return;
  }
  // A member that has dialled again is a stranger on its new connection, until it is admitted there.
  if (route != member.control_route && route != member.bulk_route)
    return take_from_stranger(route, arrival, frame);
  if (std::holds_alternative<Chunk>(frame)) events_.emplace_back(AgentActive{arrival.key});
  if (auto* relay = std::get_if<Relay>(&frame)) {
    // The frame names its receiver on the way here, and its sender on the way on.
    const std::string receiver = std::move(relay->peer);
    relay->peer = arrival.key;
    transmit(receiver, std::move(frame));
    return;
  }
  for (Envelope& envelope : member.link.receive(std::move(frame))) {
    events_.emplace_back(AgentMessage{arrival.key, arrival.host, std::move(envelope)});
  }
  flush(arrival.key);
}

void ZmqHub::take_from_stranger(const Route& route, const Reception::Arrival& arrival, const Frame& frame) {
  const auto* whole = std::get_if<Whole>(&frame);
  if (whole == nullptr) throw error(Code::protocol, "a stranger must say hello first");
  Envelope envelope = decode_message({whole->data});
  if (!std::holds_alternative<Hello>(envelope.message))
    throw error(Code::protocol, "a stranger must say hello first");
  // On the other reception, a loopback address may be that of a proxy or a browser.
  callers_[arrival.key] = {route,
                           route.reception == &listener_ ? distance_of({arrival.host}) : Distance::remote};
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
    caller->second.route.send(encode_frame(Whole{encode_message(envelope).header}));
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
    auto frame = members_.at(key).link.next_frame();
    if (!frame) break;
    transmit(key, *std::move(frame));
  }
}

void ZmqHub::transmit(const std::string& key, Frame frame) {
  const auto found = members_.find(key);
  if (found == members_.end()) return;
  const Member& member = found->second;
  const bool bulk = (std::holds_alternative<Chunk>(frame) || std::holds_alternative<Relay>(frame)) &&
                    member.bulk_route.reception != nullptr;
  if (!(bulk ? member.bulk_route : member.control_route).send(encode_frame(std::move(frame)))) close(key);
}

void ZmqHub::close(const std::string& key) {
  events_.emplace_back(AgentClosed{key});
  members_.erase(key);
}

}  // namespace baton
