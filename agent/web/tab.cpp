#include "baton/agent/web/tab.h"

#include "baton/engine/platform/system.h"
#include "baton/engine/platform/web/browser.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;
/// The state folder is in the tab's memory too.
constexpr int64_t kCacheBytes = int64_t{512} << 20U;

class TabCarrier final : public WebCarrier {
 public:
  TabCarrier(KeyPair keys, const Token& token, const TabOptions& options)
      : WebCarrier(std::move(keys), token.orchestrator_key), open_(options.open_socket) {}

  std::unique_ptr<WebSocket> open_socket() override { return open_(); }
  std::string orchestrator_address() const override { return "this page's address"; }
  void wait(const std::vector<int>& /*descriptors*/, double /*timeout_ms*/) override {}

 private:
  std::function<std::unique_ptr<WebSocket>()> open_;
};

DeviceLimits limits_of(const TabOptions& options) {
  return {.backend = "cpu", .owner = {.folders = options.data}, .cache_bytes = kCacheBytes};
}

}  // namespace

Tab::Tab(const TabOptions& options)
    : keys_(load_keys(options.state)),
      token_(Token::parse(options.token)),
      setup_(set_up_run(limits_of(options), options.state, keys_, token_)),
      mesh_(std::make_unique<TabCarrier>(keys_, token_, options)),
      driver_(Hello{.name = options.name,
                    .secret = token_.secret,
                    .session = random_number(),
                    .memory_bytes = setup_.limits.usable_bytes(),
                    // So that it is given no copies of snapshots to keep, which would be in its memory.
                    .disk_bytes = 0},
              0,
              [&](Engine::Finished finished) {
                auto made = std::make_unique<TabEngine>(setup_.limits, options.has_common_arithmetic,
                                                        std::move(finished));
                engine_ = made.get();
                return made;
              }),
      shell_(mesh_, driver_,
             {.stop = stop_,
              .sensors = [] { return Sensors{}; },
              .calls_away = [](bool) { return false; },
              .log = setup_.log.get(),
              .on_usage = options.on_usage,
              .on_standing = options.on_standing}) {
  browser().share_thread = [this] { send_heartbeats(); };
}

Tab::~Tab() { browser().share_thread = nullptr; }

void Tab::send_heartbeats() {
  if (!may_share_thread_ || monotonic_ms() < next_share_ms_) return;
  may_share_thread_ = false;
  // No message can come in during a job, so the orchestrator's silence means nothing.
  driver_.handle(MeshActive{});
  shell_.turn();
  next_share_ms_ = monotonic_ms() + kTickMs;
  may_share_thread_ = true;
}

void Tab::keep_alive() {
  if (has_begun_ && !ending()) shell_.turn();
}

Tab::Next Tab::turn() {
  has_begun_ = true;
  const std::optional<double> due_ms = engine_->deliver();
  shell_.turn();
  if (!engine_->has_job() || ending()) return {.wait_ms = std::min(kTickMs, due_ms.value_or(kTickMs))};
  next_share_ms_ = monotonic_ms() + kTickMs;
  may_share_thread_ = true;
  const bool writes = engine_->run_job();
  may_share_thread_ = false;
  return {.stores = writes};
}

}  // namespace baton
