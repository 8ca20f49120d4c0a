#include "baton/protocol/transport/web_carrier.h"

#include "baton/engine/platform/system.h"
#include "baton/protocol/transport/curve_session.h"

namespace baton {
namespace {

/// A proxy closes a socket that is idle for a minute or so. The orchestrator answers an empty frame with one.
constexpr double kPingMs = 10'000;

class WebChannel final : public Channel {
 public:
  WebChannel(WebCarrier& carrier, std::string server_key)
      : carrier_(carrier), server_key_(std::move(server_key)) {}

  std::optional<Change> next_change() override {
    if (state_ == State::dialling) return dial();
    if (state_ == State::open && socket_->has_ended()) state_ = State::breaking;
    if (state_ == State::open && monotonic_ms() > next_ping_ms_) {
      next_ping_ms_ = monotonic_ms() + kPingMs;
      send("");
    }
    if (state_ != State::breaking) return std::nullopt;
    state_ = State::broken;
    socket_.reset();
    return Change::broken;
  }

  std::optional<std::string> receive() override {
    const std::optional<std::string> sealed = state_ == State::open ? socket_->receive() : std::nullopt;
    if (!sealed) return std::nullopt;
    try {
      std::string bytes = session_->open(*sealed);
      return bytes.empty() ? receive() : std::move(bytes);
    } catch (const Error&) {
      state_ = State::breaking;
      return std::nullopt;
    }
  }

  void send(std::string bytes) override {
    if (state_ == State::dialling)
      waiting_.push_back(std::move(bytes));
    else if (state_ == State::open)
      socket_->send(session_->close(bytes));
  }

 private:
  /// A broken one stays so, since the agent then dials afresh.
  enum class State : uint8_t { dialling, open, breaking, broken };

  std::optional<Change> dial() {
    constexpr double kPauseMs = 500;
    if (!socket_) {
      if (monotonic_ms() < next_try_ms_) return std::nullopt;
      next_try_ms_ = monotonic_ms() + kPauseMs;
      socket_ = carrier_.open_socket();
      session_ = std::make_unique<CurveSession>(carrier_.keys(), server_key_);
      socket_->send(session_->hello());
    }
    const std::optional<std::string> welcome = socket_->receive();
    if (!welcome) {
      if (socket_->has_ended()) socket_.reset();
      return std::nullopt;
    }
    try {
      socket_->send(session_->shake_hands(*welcome));
    } catch (const Error&) {
      socket_.reset();
      return Change::rejected;
    }
    state_ = State::open;
    for (std::string& bytes : std::exchange(waiting_, {})) send(std::move(bytes));
    return Change::connected;
  }

  WebCarrier& carrier_;
  std::string server_key_;
  State state_ = State::dialling;
  std::unique_ptr<WebSocket> socket_;
  std::unique_ptr<CurveSession> session_;
  std::vector<std::string> waiting_;
  double next_try_ms_ = 0;
  double next_ping_ms_ = 0;
};

}  // namespace

std::unique_ptr<Channel> WebCarrier::dial_orchestrator() {
  return std::make_unique<WebChannel>(*this, orchestrator_key_);
}

}  // namespace baton
