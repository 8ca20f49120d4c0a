// The C API's agent in a thread.
#include "boundary.h"

using namespace baton;
using capi::guarded;
using capi::required;

#ifdef BATON_WITH_AGENT

#include <future>
#include "baton/agent/host/agent.h"

struct baton_agent {  // NOLINT(readability-identifier-naming)
  explicit baton_agent(const AgentOptions& options)
      : agent(options), ending(std::async(std::launch::async, [this] { return agent.run(stop); })) {}

  Agent agent;
  Doorbell stop;
  std::atomic<bool> is_stopped = false;
  std::shared_future<Ending> ending;
};

baton_status baton_agent_start(const char* const* flags, size_t count, baton_agent** agent) {
  return guarded([&] {
    *required(agent, "agent") = nullptr;
    Names words;
    for (size_t i = 0; i < count; ++i) words.emplace_back(required(required(flags, "flags")[i], "a flag"));
    const std::optional<AgentOptions> options = read_agent_flags(words);
    if (!options || options->ends_with_input)
      throw error(Code::usage, "--help, --version and --until-eof are only for the program baton-agent");
    *agent = new baton_agent(*options);
  });
}

void baton_agent_stop(baton_agent* agent) {
  if (agent == nullptr) return;
  agent->is_stopped = true;
  agent->stop.ring();
}

baton_status baton_agent_set_sensor(baton_agent* agent, const char* name, double value) {
  return guarded([&] { required(agent, "agent")->agent.set_sensor(required(name, "name"), value); });
}

baton_status baton_agent_wait(baton_agent* agent) {
  return guarded([&] {
    if (const auto& reason = required(agent, "agent")->ending.get().reason) throw Error(*reason);
  });
}

void baton_agent_close(baton_agent* agent) {
  if (agent == nullptr) return;
  if (!agent->is_stopped) agent->stop.ring();
  agent->ending.wait();
  delete agent;
}

#else

baton_status baton_agent_start(const char* const* /*flags*/, size_t /*count*/, baton_agent** agent) {
  return guarded([&] {
    *required(agent, "agent") = nullptr;
    throw error(Code::unsupported, "this library has the engine alone")
        .hint("build it with -DBATON_ENGINE_ONLY=OFF");
  });
}

void baton_agent_stop(baton_agent* /*agent*/) {}
baton_status baton_agent_set_sensor(baton_agent* agent, const char* /*name*/, double /*value*/) {
  return guarded([&] { required(agent, "agent"); });
}
baton_status baton_agent_wait(baton_agent* agent) {
  return guarded([&] { required(agent, "agent"); });
}
void baton_agent_close(baton_agent* /*agent*/) {}

#endif
