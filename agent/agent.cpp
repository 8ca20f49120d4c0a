#include "baton/agent/agent.h"

#include <unistd.h>

#include "baton/agent/engine_thread.h"
#include "baton/agent/logic.h"
#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr double kTickMs = 20;

KeyPair identity(const std::filesystem::path& state) {
  try {
    make_folder(state);
    return KeyPair::load_or_create(state / "key");
  } catch (const Error& failure) {
    throw Error(Code::file, failure.what())
        .hint("give the agent a folder that it may write to, with --state DIR");
  }
}

class Shell {
 public:
  explicit Shell(const AgentOptions& options)
      : engine_(options.limits),
        mesh_(identity(options.state), options.orchestrator.value_or(options.token.address),
              options.token.orchestrator_key, options.listen),
        logic_({options.name, options.token.secret, getpid(), mesh_.port()}) {}

  int run() {
    const Doorbell& signals = stop_signals();
    const std::vector<int> descriptors = {engine_.descriptor(), signals.descriptor()};
    while (!status_) {
      auto events = mesh_.poll(descriptors, kTickMs);
      if (auto result = engine_.take_result()) handle(*std::move(result));
      for (Mesh::Event& event : events) std::visit([this](auto& known) { handle(std::move(known)); }, event);
      if (signals.answer()) handle(AgentLogic::Interrupted{});
      handle(AgentLogic::Tick{});
    }
    return *status_;
  }

 private:
  void handle(AgentLogic::Event event) {
    if (status_) return;
    for (AgentLogic::Effect& effect : logic_.handle(monotonic_ms(), std::move(event))) {
      std::visit(Overloaded{
                     [&](AgentLogic::Send& send) { transmit(send); },
                     [&](AgentLogic::Admitted&) { mesh_.open_bulk(); },
                     [&](AgentLogic::Connect& connect) { mesh_.connect(connect.peers); },
                     [&](Job& job) { engine_.start(std::move(job)); },
                     [&](AgentLogic::Say& say) { fmt::print(stderr, "{}\n", say.line); },
                     [&](AgentLogic::Exit& exit) {
                       if (exit.reason) fmt::print(stderr, "{}\n", exit.reason->render());
                       status_ = exit.status;
                     },
                 },
                 effect);
    }
  }

  void transmit(AgentLogic::Send& send) {
    if (auto* heartbeat = std::get_if<Heartbeat>(&send.envelope.message)) heartbeat->usage = mesh_.usage();
    if (auto* collected = std::get_if<Collected>(&send.envelope.message)) collected->usage = mesh_.usage();
    mesh_.send(send.to, send.envelope);
  }

  // The mesh is destroyed first, so peers see the agent leave even while a long job ends.
  EngineThread engine_;
  Mesh mesh_;
  AgentLogic logic_;
  std::optional<int> status_;
};

}  // namespace

int run_agent(const AgentOptions& options) {
  // Fails now, and not after joining, if the back end is not in this build.
  make_backend(options.limits.backend, 1);
  Shell shell(options);
  fmt::print(stderr, "dialling the orchestrator at {}\n",
             options.orchestrator.value_or(options.token.address).text());
  return shell.run();
}

}  // namespace baton
