#include "baton/orchestrator/cli/survey.h"

#include <cstdio>
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/launch/descriptions.h"
#include "baton/orchestrator/telemetry/run_folder.h"

namespace baton {

Survey::Survey(std::filesystem::path folder, Occasion occasion, Listening listening, std::FILE* out)
    : folder_(std::move(folder)), occasion_(occasion), listening_(std::move(listening)), out_(out) {
  if (occasion_ == Occasion::new_run) RunFolder::check_free(folder_, {});
}

Survey::~Survey() {
  for (const auto& [device, key] : present_)
    send(key, launched_.contains(device) ? Message(Stop{"it has described its data"}) : Reconnect{});
}

void Survey::open() {
  identity_.emplace(folder_, listening_.token_from);
  hub_.emplace(identity_->keys(), identity_->listen_address(listening_.listen));
  make_folder(folder_);
  lock_ = lock_run_folder(folder_);
  identity_->publish(hub_->address(), listening_.advertise);
  agents_.emplace(rendezvous());
}

bool Survey::greet(const Experiment& experiment, const AgentMessage& delivery, const Hello& hello) {
  if (auto failure =
          Roster(experiment, identity_->secret(), identity_->bindings()).objection(delivery.key, hello)) {
    fmt::print(out_, "Refused an agent at {}: {}\n", delivery.host, failure->message);
    hub_->refuse(delivery.key, {.message = *std::move(failure)});
    return false;
  }
  identity_->bind(hello.name, delivery.key);
  hub_->admit(delivery.key);
  present_[hello.name] = delivery.key;
  sessions_[delivery.key] = hello.session;
  send(delivery.key,
       Welcome{experiment.recovery.heartbeat_timeout_ms, hello.session, experiment.recovery.wait_ms});
  return true;
}

void Survey::announce(const Experiment& experiment, const std::string& device) {
  const bool is_first = announced_.empty();
  for (const std::string& name : experiment.client(device) != nullptr && experiment.clients
                                     ? names_of(experiment.clients->members)
                                     : Names{device}) {
    if (present_.contains(name) || !announced_.insert(name).second) continue;
    const Device& owner = experiment.device(name);
    if (!owner.joins()) {
      identity_->release(name);
      launched_.insert(name);
    }
    agents_->start(experiment, owner);
    fmt::print(out_, "Waiting for '{}', which owns data{}\n", name,
               owner.joins() ? ". " + join_instruction(owner, rendezvous(), true) : "");
  }
  if (const std::string advice = listening_advice(experiment, rendezvous()); is_first && !advice.empty())
    fmt::print(out_, "{}\n", advice);
  std::fflush(out_);
}

Description Survey::ask(const Experiment& experiment, const std::string& device, const Describe& request) {
  const bool has_run = RunFolder::holds_a_run(folder_);
  if (auto stored = has_run && occasion_ != Occasion::prediction ? find_description(folder_, device, request)
                                                                 : std::nullopt)
    return *std::move(stored);
  Description description = wait_for_answer(experiment, device, request);
  if (occasion_ <= Occasion::resumed_run) store_description(folder_, device, request, description);
  return description;
}

Description Survey::wait_for_answer(const Experiment& experiment, const std::string& device,
                                    const Describe& request) {
  const Recovery& recovery = experiment.recovery;
  if (!hub_) open();
  present_.contains(device) ? send(present_[device], request) : announce(experiment, device);
  const double start_ms = monotonic_ms();
  const double interval_ms = heartbeat_interval_ms(recovery.heartbeat_timeout_ms);
  for (double next_heartbeat_ms = 0;;) {
    for (HubEvent& event : hub_->poll({}, 20)) {
      if (const auto* closed = std::get_if<AgentClosed>(&event))
        std::erase_if(present_, [&](const auto& entry) { return entry.second == closed->key; });
      auto* delivery = std::get_if<AgentMessage>(&event);
      if (delivery == nullptr) continue;
      Message& message = delivery->envelope.message;
      if (const auto* hello = std::get_if<Hello>(&message);
          hello != nullptr && greet(experiment, *delivery, *hello) && hello->name == device)
        send(delivery->key, request);
      if (!present_.contains(device) || delivery->key != present_[device]) continue;
      if (auto* description = std::get_if<Description>(&message)) return std::move(*description);
      if (const auto* failure = std::get_if<Failure>(&message)) throw Error(failure->code, failure->message);
    }
    for (const AgentExit& exit : agents_->poll())
      throw exit.failure.value_or(error(Code::lost, "the agent of device '{}' {}", exit.device, exit.how));
    if (monotonic_ms() < next_heartbeat_ms) continue;
    next_heartbeat_ms = monotonic_ms() + interval_ms;
    for (const auto& entry : present_) send(entry.second, Heartbeat{});
    if (recovery.wait_is_stated && !present_.contains(device) &&
        monotonic_ms() - start_ms > static_cast<double>(recovery.wait_ms))
      throw error(Code::lost, "it did not join within {} ms", recovery.wait_ms);
  }
}

}  // namespace baton
