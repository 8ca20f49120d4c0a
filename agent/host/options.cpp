#include "baton/agent/host/options.h"

#include <cstdlib>
#include <iostream>
#include "baton/agent/host/flags.h"
#include "baton/agent/worker/tell.h"
#include "baton/engine/base/units.h"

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

/// The end of the input is a no.
bool ask_on_terminal(const std::string& question) {
  std::fputs(question.c_str(), stderr);
  for (std::string answer; std::getline(std::cin >> std::ws, answer);) {
    answer = CLI::detail::to_lower(CLI::detail::trim(answer));
    if (answer == "y" || answer == "yes") return true;
    if (answer == "n" || answer == "no") return false;
    std::fputs("Please answer yes or no: ", stderr);
  }
  tell("\nthe input has ended, so the answer is no; --policy FILE answers without a person");
  return false;
}

void add_power_flags(CLI::App& app, AgentOptions& options) {
  PowerPolicy::Rules& rules = options.power;
  app.add_flag("--all-cores", options.uses_all_cores, "Compute on the slow cores too");
  app.add_option("--min-battery", rules.least_percent, "Hand over and pause below this charge")
      ->type_name("PERCENT")
      ->check(CLI::Range(1.0, 100.0).description(""));
  app.add_option("--max-temperature", rules.most_celsius, "Hand over and pause above this temperature")
      ->type_name("CELSIUS")
      ->check(CLI::Range(10.0, 150.0).description(""));
  app.add_flag("--only-plugged", rules.needs_power, "Hand over and pause while unplugged");
  const auto give_sensors = [&options](const Names& assignments) {
    for (const std::string& assignment : assignments) {
      const std::string name = assignment.substr(0, assignment.find('='));
      if (name == assignment) throw error(Code::usage, "--sensor takes NAME=VALUE, such as battery=0.8");
      check_sensor(name, options.given_sensors[name] = parse_number(assignment.substr(name.size() + 1)));
    }
  };
  app.add_option_function<Names>("--sensor", give_sensors,
                                 "For an app: battery, plugged or temperature, in place of the system's")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

}  // namespace

std::optional<AgentOptions> read_agent_flags(Names words) {
  CLI::App app("Runs the stages that a Baton orchestrator gives it.", "baton-agent");
  app.set_version_flag("--version", "baton-agent " BATON_VERSION);
  AgentOptions options;
  std::string orchestrator;
  std::string state;
  std::string memory;
  std::string cache;
  std::string metrics;
  bool no_listen = false;
  app.add_option("--join", options.join,
                 "The run's join token, @FILE that holds it, or - for a line of input")
      ->required()
      ->type_name("TOKEN|@FILE");
  app.add_option("--name", options.name, "This device's name in the experiment")
      ->required()
      ->type_name("NAME");
  app.add_option("--orchestrator", orchestrator,
                 "Dial here instead of the token's address; a URL goes through WebSockets")
      ->type_name("HOST:PORT|URL");
  std::string proxy;
  app.add_option("--proxy", proxy, "Reach that URL through this HTTP proxy")->type_name("HOST:PORT");
  app.add_option("--state", state, "Where to keep its key and weights (default ~/.local/state/baton/NAME)")
      ->type_name("DIR");
  app.add_option("--threads", options.limits.threads, "The most threads to compute on")
      ->check(CLI::Range(1, 1024));
  app.add_option("--memory", memory, "The most memory that it may take, such as 512MiB")->type_name("SIZE");
  app.add_option("--cache", cache,
                 "The most frozen weights to keep under --state for later runs (default 16GiB)")
      ->type_name("SIZE");
  app.add_option("--backend", options.limits.backend, "auto, cpu, eigen, cuda, cuda-tf32 or cuda-bf16")
      ->type_name("NAME");
  app.add_option("--gpu", options.limits.gpu, "Which GPU, counted from 0")
      ->type_name("INDEX")
      ->check(CLI::Range(0, 1023).description(""));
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
  std::string wait;
  app.add_flag("--service", options.is_service, "Stay, and take one run after another");
  app.add_option("--wait", wait, "Give up if no orchestrator answers within this, such as 30s")
      ->type_name("DURATION")
      ->excludes("--service");
  app.add_flag("--until-eof", options.ends_with_input, "End at once when standard input does");
  app.add_flag_callback(
         "--approve", [&] { options.limits.owner.ask = ask_on_terminal; },
         "Show what would be read and sent, and wait for a yes")
      ->excludes("--service")
      ->excludes("--until-eof");
  app.add_option("--policy", options.limits.owner.policy,
                 "Read and send only what this file allows; with --approve, ask about the rest")
      ->type_name("FILE");
  add_power_flags(app, options);
  app.footer(
      "Examples:\n  baton-agent --join @join-token --name phone --service --min-battery 30\n"
      "  baton-agent --join @join-token --name clinic --data /srv/scans --keep label --memory 2GiB\n"
      "  baton-agent selftest [--backend NAME]");
  if (!parse_flags(app, std::move(words))) return std::nullopt;
  if (options.join == "-") std::getline(std::cin, options.join);
  if (orchestrator.find("://") != std::string::npos) {
    options.web = {orchestrator, proxy.empty() ? std::nullopt : std::optional(Address::parse(proxy))};
  } else if (!proxy.empty()) {
    throw error(Code::usage, "--proxy needs a URL as --orchestrator");
  } else if (!orchestrator.empty()) {
    options.orchestrator = Address::parse(orchestrator);
  }
  if (!metrics.empty()) options.metrics = Address::parse(metrics);
  if (!memory.empty()) options.limits.memory_bytes = parse_bytes(memory);
  if (!cache.empty()) options.limits.cache_bytes = parse_bytes(cache);
  if (!wait.empty()) options.wait_ms = parse_duration_ms(wait);
  options.state = state.empty() ? default_state(options.name) : std::filesystem::path(state);
  options.listen = !no_listen;
  return options;
}

}  // namespace baton
