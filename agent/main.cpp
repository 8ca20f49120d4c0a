// baton-agent: runs the stages that an orchestrator gives it.
#include <CLI/CLI.hpp>
#include <cstdlib>

#include "baton/agent/agent.h"
#include "baton/engine/base/units.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

std::filesystem::path default_state(const std::string& name) {
  const char* state = std::getenv("XDG_STATE_HOME");
  const char* home = std::getenv("HOME");
  if (state != nullptr && *state != '\0') return std::filesystem::path(state) / "baton" / name;
  if (home != nullptr && *home != '\0') return std::filesystem::path(home) / ".local/state/baton" / name;
  throw error(Code::usage, "there is no home folder to keep the agent's key in")
      .hint("name a folder with --state DIR");
}

int run(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "selftest")
    throw error(Code::unsupported, "'selftest' is not built yet");
  CLI::App app("Runs the stages that a Baton orchestrator gives it.", "baton-agent");
  app.set_version_flag("--version", "baton-agent " BATON_VERSION);
  AgentOptions options;
  std::string token;
  std::string orchestrator;
  std::string state;
  std::string memory;
  std::string metrics;
  bool no_listen = false;
  app.add_option("--join", token, "The run's join token, or @FILE that holds it")
      ->required()
      ->type_name("TOKEN|@FILE");
  app.add_option("--name", options.name, "This device's name in the experiment")
      ->required()
      ->type_name("NAME");
  app.add_option("--orchestrator", orchestrator, "Dial here instead of the token's address")
      ->type_name("HOST:PORT");
  app.add_option("--state", state, "Where to keep the agent's key (default ~/.local/state/baton/NAME)")
      ->type_name("DIR");
  app.add_option("--threads", options.limits.threads, "The most threads to compute on")
      ->check(CLI::Range(1, 1024));
  app.add_option("--memory", memory, "The most memory that it may take, such as 512MiB")->type_name("SIZE");
  app.add_option("--backend", options.limits.backend, "auto, eigen or onednn")->type_name("NAME");
  app.add_option("--data", options.limits.owner.folders,
                 "A folder from which a run may read this device's data; may repeat")
      ->type_name("DIR")
      ->check(CLI::ExistingDirectory.description(""))
      ->allow_extra_args(false);
  app.add_option("--keep", options.limits.owner.kept_fields,
                 "Refuse any plan that sends this field elsewhere; may repeat")
      ->type_name("FIELD")
      ->allow_extra_args(false);
  app.add_flag("--no-listen", no_listen, "Accept no connections from other agents");
  app.add_option("--metrics", metrics, "Serve this device's Prometheus metrics here")->type_name("HOST:PORT");
  app.footer(
      "Examples:\n  baton-agent --join @join-token --name phone\n"
      "  baton-agent --join @join-token --name clinic --data /srv/scans --keep label --memory 2GiB");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& failure) {
    throw Error(Code::usage, failure.what()).hint("see baton-agent --help");
  }
  options.token = Token::parse(token.starts_with('@') ? read_text_file(token.substr(1), 4096) : token);
  if (!orchestrator.empty()) options.orchestrator = Address::parse(orchestrator);
  if (!metrics.empty()) options.metrics = Address::parse(metrics);
  if (!memory.empty()) options.limits.memory_bytes = parse_bytes(memory);
  options.state = state.empty() ? default_state(options.name) : std::filesystem::path(state);
  options.listen = !no_listen;
  return run_agent(options);
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  return baton::run_reporting_errors([&] { return baton::run(argc, argv); });
}
