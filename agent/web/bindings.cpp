// What dashboards/join/worker.js calls. `host` is the object that it passes, with the functions that it
// offers.
#include <emscripten/bind.h>

#include <algorithm>

#include "baton/agent/web/tab.h"
#include "baton/engine/backends/selftest/backend_check.h"
#include "baton/engine/base/current_error.h"
#include "baton/engine/platform/web/browser.h"

namespace baton {

// From baton_embed.
std::string_view pinned_checksums();

namespace {

using emscripten::val;

class PageSocket final : public WebSocket {
 public:
  explicit PageSocket(val socket) : socket_(std::move(socket)) {}
  ~PageSocket() override { socket_.call<void>("close"); }
  PageSocket(const PageSocket&) = delete;
  PageSocket& operator=(const PageSocket&) = delete;

  std::optional<std::string> receive() override {
    const val bytes = socket_.call<val>("receive");
    if (bytes.isUndefined()) return std::nullopt;
    std::string own(bytes["length"].as<size_t>(), '\0');
    view_of(own).call<void>("set", bytes);
    return own;
  }
  void send(std::string bytes) override { socket_.call<void>("send", view_of(bytes)); }
  bool has_ended() override { return socket_.call<bool>("hasEnded"); }

 private:
  static val view_of(std::string& bytes) {
    return val(emscripten::typed_memory_view(bytes.size(), reinterpret_cast<uint8_t*>(bytes.data())));
  }

  val socket_;
};

/// The names of the operator cases whose bits are not the pinned ones, and how many cases there are.
val check_cases() {
  const Names lines = case_checksums(*make_backend("cpu", 1));
  val wrong = val::array();
  for (const std::string& line : lines) {
    if (pinned_checksums().find(line + "\n") == std::string_view::npos) wrong.call<void>("push", line);
  }
  val result = val::object();
  result.set("cases", lines.size());
  result.set("wrong", wrong);
  return result;
}

TabOptions options_from(const val& host) {
  const auto folders = emscripten::vecFromJSArray<std::string>(host["data"]);
  return {.name = host["name"].as<std::string>(),
          .token = host["token"].as<std::string>(),
          .state = host["state"].as<std::string>(),
          .data = {folders.begin(), folders.end()},
          .has_common_arithmetic = host["hasCommonArithmetic"].as<bool>(),
          .open_socket = [host] { return std::make_unique<PageSocket>(host.call<val>("openSocket")); },
          .on_usage =
              [host](const Usage& usage, bool is_admitted) {
                host.call<void>("onUsage", is_admitted, static_cast<double>(usage.sent_bytes),
                                static_cast<double>(usage.received_bytes), usage.computing_s);
              },
          .on_standing =
              [host](const Standing& standing) {
                host.call<void>("onStanding", standing.layers, static_cast<double>(standing.step),
                                static_cast<double>(standing.steps),
                                standing.loss ? val(*standing.loss) : val::null());
              }};
}

/// No exception crosses to JavaScript.
class Stay {
 public:
  explicit Stay(val host) : host_(std::move(host)) {
    browser() = {.name = host_["browser"].as<std::string>(),
                 .cores = host_["threads"].as<int>(),
                 .memory_bytes = static_cast<int64_t>(host_["memoryBytes"].as<double>())};
  }

  /// Gives {stores, waitMs}, or at the end {ended, failure}.
  val turn() {
    val next = val::object();
    std::optional<Ending> ending;
    try {
      // The first turn only makes the key, so that it is stored before the run knows it.
      const bool is_first = !tab_;
      if (is_first) tab_.emplace(options_from(host_));
      if (failure_) throw *failure_;
      const Tab::Next wanted = is_first ? Tab::Next{.stores = true} : tab_->turn();
      next.set("stores", wanted.stores);
      next.set("waitMs", wanted.wait_ms);
      ending = tab_->ending();
    } catch (...) {
      ending = {.reason = current_error()};
    }
    next.set("ended", ending.has_value());
    if (ending && ending->reason) next.set("failure", std::string(ending->reason->what()));
    return next;
  }

  void keep_alive() {
    try {
      if (tab_ && !failure_) tab_->keep_alive();
    } catch (...) {
      failure_ = current_error();
    }
  }

  void stop() {
    if (tab_) tab_->stop();
  }

 private:
  val host_;
  std::optional<Tab> tab_;
  /// For the next turn.
  std::optional<Error> failure_;
};

}  // namespace

EMSCRIPTEN_BINDINGS(baton) {
  emscripten::function("checkCases", &check_cases);
  emscripten::class_<Stay>("Stay")
      .constructor<val>()
      .function("turn", &Stay::turn)
      .function("keepAlive", &Stay::keep_alive)
      .function("stop", &Stay::stop);
}

}  // namespace baton
