#include "baton/protocol/hub.h"

namespace baton {

std::vector<Hub::Event> Hub::poll(const std::vector<int>& descriptors, double timeout_ms) {
  // A flood must not keep the caller from its clock.
  constexpr int kFramesAtOnce = 256;
  hello_routes_.clear();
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
    } catch (const Error&) {
      ++dropped_frames_;
      if (const auto found = members_.find(arrival->key);
          found != members_.end() && found->second.link.damaged())
        close(arrival->key);
    }
  }
  return std::exchange(events_, {});
}

void Hub::take(const Listener::Arrival& arrival) {
  Frame frame = decode_frame(arrival.bytes);
  const auto found = members_.find(arrival.key);
  if (found != members_.end() && std::holds_alternative<Greeting>(frame) &&
      found->second.bulk_route.empty()) {
    found->second.bulk_route = arrival.route;
    return;
  }
  if (found == members_.end() ||
      (arrival.route != found->second.control_route && arrival.route != found->second.bulk_route)) {
    const auto* whole = std::get_if<Whole>(&frame);
    Envelope envelope = whole == nullptr ? Envelope{.message = Stop{}} : decode_message({whole->data});
    if (!std::holds_alternative<Hello>(envelope.message))
      throw error(Code::protocol, "a stranger must say hello first");
    hello_routes_[arrival.key] = arrival.route;
    events_.emplace_back(Delivery{arrival.key, arrival.host, std::move(envelope)});
    return;
  }
  if (std::holds_alternative<Chunk>(frame)) events_.emplace_back(Activity{arrival.key});
  if (auto* relay = std::get_if<Relay>(&frame)) {
    transmit(std::exchange(relay->peer, arrival.key), frame);
    return;
  }
  for (Envelope& envelope : found->second.link.receive(std::move(frame))) {
    events_.emplace_back(Delivery{arrival.key, arrival.host, std::move(envelope)});
  }
  flush(arrival.key);
}

void Hub::admit(const std::string& key) {
  const auto route = hello_routes_.find(key);
  if (route == hello_routes_.end()) return;
  members_[key] = {route->second};
  std::erase_if(events_, [&](const Event& event) {
    return std::holds_alternative<Closed>(event) && std::get<Closed>(event).key == key;
  });
}

void Hub::refuse(const std::string& key, const Envelope& envelope) {
  const auto route = hello_routes_.find(key);
  if (route != hello_routes_.end())
    listener_.send(route->second, encode_frame(Whole{encode_message(envelope).header}));
}

void Hub::send(const std::string& key, const Envelope& envelope) {
  const auto found = members_.find(key);
  if (found == members_.end()) return;
  found->second.link.send(envelope);
  flush(key);
}

void Hub::flush(const std::string& key) {
  for (auto found = members_.find(key); found != members_.end(); found = members_.find(key)) {
    const auto frame = found->second.link.next_frame();
    if (!frame) break;
    transmit(key, *frame);
  }
}

void Hub::transmit(const std::string& key, const Frame& frame) {
  const auto found = members_.find(key);
  if (found == members_.end()) return;
  const Member& member = found->second;
  const bool bulk = (std::holds_alternative<Chunk>(frame) || std::holds_alternative<Relay>(frame)) &&
                    !member.bulk_route.empty();
  if (!listener_.send(bulk ? member.bulk_route : member.control_route, encode_frame(frame))) close(key);
}

void Hub::close(const std::string& key) {
  events_.emplace_back(Closed{key});
  members_.erase(key);
}

}  // namespace baton
