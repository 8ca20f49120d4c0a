#include "baton/agent/shell/driver.h"

#include "baton/engine/platform/system.h"

namespace baton {

Driver::Driver(Hello hello, int64_t wait_ms, const EngineMaker& make_engine)
    : start_ms_(monotonic_ms()),
      logic_(std::move(hello), wait_ms),
      engine_(make_engine([this](JobResult result) { handle(std::move(result)); })) {}

void Driver::handle(AgentLogic::Event event) {
  const bool is_result = std::holds_alternative<JobResult>(event);
  std::unique_lock lock(mutex_);
  if (has_ended_) return;
  for (AgentLogic::Effect& effect : logic_.handle(monotonic_ms() - start_ms_, std::move(event))) {
    if (std::holds_alternative<AgentLogic::Exit>(effect)) has_ended_ = true;
    if (auto* job = std::get_if<Job>(&effect)) {
      engine_->start(std::move(*job));
    } else {
      effects_.push_back(std::move(effect));
    }
  }
  // Results come on the engine's thread, while the shell may be asleep in its poll.
  const bool wakes_shell = is_result && !effects_.empty();
  lock.unlock();
  if (wakes_shell) doorbell_.ring();
}

AgentLogic::Effects Driver::take_effects() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(effects_, {});
}

}  // namespace baton
