#include "baton/protocol/web/web_listener.h"

#include <future>

#include "baton/engine/platform/system.h"
#include "baton/protocol/transport/curve_session.h"
#include "baton/protocol/web/web_server.h"

namespace baton {

struct WebListener::State {
  struct Caller {
    std::shared_ptr<AcceptedSocket> socket;
    CurveSession session;
  };

  kj::Promise<void> listen(kj::AsyncIoContext& io);
  void gather();
  /// False once the connection is of no more use.
  bool hear(const std::string& route, Caller& caller);

  KeyPair keys;
  WebSite site;
  std::shared_ptr<const Doorbell> doorbell = std::make_shared<Doorbell>();
  /// By route.
  std::map<std::string, Caller> callers;
  uint64_t routes = 0;
  std::deque<Arrival> arrivals;

  // From the event thread.
  std::promise<int> port;
  bool is_listening = false;
  std::mutex mutex;
  std::vector<std::shared_ptr<AcceptedSocket>> accepted;
  std::optional<EventThread> thread;
};

kj::Promise<void> WebListener::State::listen(kj::AsyncIoContext& io) {
  auto server = kj::heap<WebServer>(site, io.provider->getTimer(), [this](const std::string& host) {
    const std::scoped_lock lock(mutex);
    return accepted.emplace_back(std::make_shared<AcceptedSocket>(doorbell, host));
  });
  auto receiver =
      io.provider->getNetwork().parseAddress(site.address.text().c_str()).wait(io.waitScope)->listen();
  auto serving = server->serve(*receiver);
  is_listening = true;
  port.set_value(static_cast<int>(receiver->getPort()));
  return serving.attach(kj::mv(receiver), kj::mv(server));
}

bool WebListener::State::hear(const std::string& route, Caller& caller) {
  SocketQueue& queue = caller.socket->queue;
  try {
    while (const std::optional<std::string> message = queue.receive()) {
      if (caller.session.is_established()) {
        std::string bytes = caller.session.open(*message);
        if (bytes.empty())
          queue.send(caller.session.close(""));
        else
          arrivals.push_back({route, caller.session.peer_key(), caller.socket->host, std::move(bytes)});
      } else if (std::string answer = caller.session.shake_hands(*message); !answer.empty()) {
        queue.send(std::move(answer));
      }
      caller.socket->is_proven = caller.session.is_established();
    }
  } catch (const Error&) {
    // Any answer tells an agent with another run's token that it is not merely a dead connection.
    queue.send("refused");
    queue.close();
    caller.socket->is_proven = false;
    return false;
  }
  return !queue.has_ended();
}

void WebListener::State::gather() {
  if (!doorbell->answer()) return;
  std::unique_lock lock(mutex);
  const std::vector<std::shared_ptr<AcceptedSocket>> sockets = std::exchange(accepted, {});
  lock.unlock();
  for (const auto& socket : sockets)
    callers.emplace(std::to_string(++routes), Caller{socket, CurveSession(keys)});
  for (auto caller = callers.begin(); caller != callers.end();)
    caller = hear(caller->first, caller->second) ? std::next(caller) : callers.erase(caller);
}

WebListener::WebListener(KeyPair keys, WebSite site)
    : address_(site.address.resolved()), state_(std::make_unique<State>()) {
  State& state = *state_;
  state.keys = std::move(keys);
  state.site = std::move(site);
  state.site.address = address_;
  std::future<int> port = state.port.get_future();
  state.thread.emplace(
      [&state](kj::AsyncIoContext& io) { return state.listen(io); },
      [&state](const std::string& why) {
        if (state.is_listening) return;
        state.port.set_exception(std::make_exception_ptr(
            error(Code::address, "cannot serve browsers on {}: {}", state.site.address.text(), why)
                .hint("check --web, and that --certificate and --certificate-key are a pair in PEM")));
      });
  address_.port = port.get();
}

WebListener::~WebListener() {
  for (auto& entry : state_->callers) entry.second.socket->queue.close();
  const double end_ms = monotonic_ms() + kLastWordsMs;
  for (auto& entry : state_->callers) entry.second.socket->queue.linger(end_ms - monotonic_ms());
}

int WebListener::descriptor() const { return state_->doorbell->descriptor(); }

std::optional<Reception::Arrival> WebListener::receive() {
  std::deque<Arrival>& arrivals = state_->arrivals;
  if (arrivals.empty()) state_->gather();
  if (arrivals.empty()) return std::nullopt;
  Arrival arrival = std::move(arrivals.front());
  arrivals.pop_front();
  return arrival;
}

bool WebListener::send(const std::string& route, std::string bytes) {
  const auto caller = state_->callers.find(route);
  if (caller == state_->callers.end()) return false;
  caller->second.socket->queue.send(caller->second.session.close(bytes));
  return true;
}

}  // namespace baton
