#include "baton/agent/host/agent.h"

#include <unistd.h>
#include <thread>
#include "baton/agent/host/engine_thread.h"
#include "baton/agent/host/sensor_watch.h"
#include "baton/agent/host/state_lock.h"
#include "baton/agent/shell/run_state_folder.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/cores.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/contracts/footprint.h"
#include "baton/protocol/transport/zmq_mesh.h"

namespace baton {
namespace {

/// A phone has dozens of sensors, and some are slow to read.
constexpr double kSenseMs = 1000;

int64_t free_disk_bytes(const std::filesystem::path& folder) {
  // If the system cannot tell, this is the largest number there is.
  std::error_code ignored;
  return static_cast<int64_t>(
      std::min<std::uintmax_t>(std::filesystem::space(folder, ignored).available, INT64_MAX));
}

/// Destroys the driver. An engine that is stuck, or in a long job, cannot be joined here, so another thread
/// waits for it. Returns whether that was so.
bool let_go(std::unique_ptr<Driver> driver, EngineThread& engine) {
  constexpr int64_t kLastJobMs = 1000;
  if (engine.wait_idle(kLastJobMs)) return false;
  std::thread([left = std::move(driver)] {}).detach();
  return true;
}

}  // namespace

Agent::Agent(AgentOptions options) : options_(std::move(options)), power_policy_(options_.power, sensors()) {
  // A mistyped token is reported now, unless it is in a file that may still change.
  if (!options_.is_service || !options_.join.starts_with('@')) Token::parse(token_text().value());
  // Fails now, and not after joining, if the back end cannot run here.
  if (options_.limits.backend != "auto") make_backend(options_.limits.backend, 1, options_.limits.gpu);
  if (!options_.limits.owner.policy.empty()) read_policy(options_.limits.owner.policy);
  keys_ = load_keys(options_.state);
  if (const auto zone = hottest_zone();
      zone && options_.power.most_celsius > 0 && !options_.given_sensors.contains("temperature"))
    tell(fmt::format("--max-temperature follows the hottest zone, which is now '{}' at {:.0f} °C", zone->type,
                     zone->celsius));
  if (!options_.metrics) return;
  metrics_.emplace(*options_.metrics, options_.name, options_.limits.usable_bytes());
  tell(fmt::format("serving metrics at http://{}/metrics", metrics_->address().text()));
}

std::optional<std::string> Agent::token_text() const {
  if (!options_.join.starts_with('@')) return options_.join;
  try {
    return read_text_file(options_.join.substr(1), 4096);
  } catch (const Error& failure) {
    // A service may start before its first run does.
    if (options_.is_service) return std::nullopt;
    throw failure.hint("copy 'join-token' from the run folder to this device");
  }
}

const Sensors& Agent::sensors() {
  if (monotonic_ms() < sensed_ms_ + kSenseMs) return sensors_;
  sensed_ms_ = monotonic_ms();
  sensors_ = read_all_sensors();
  return sensors_;
}

Sensors Agent::read_all_sensors() {
  Sensors all = read_sensors();
  const std::scoped_lock lock(given_mutex_);
  for (const auto& [name, value] : options_.given_sensors) all[name] = value;
  return all;
}

void Agent::set_sensor(const std::string& name, double value) {
  check_sensor(name, value);
  const std::scoped_lock lock(given_mutex_);
  options_.given_sensors[name] = value;
}

// Each kernel's threads wait for the slowest among them, so a phone's slow cores would hold up its fast ones.
void Agent::prefer_fast_cores() {
  const std::vector<int> cores = fast_cores();
  const bool has_slow_cores = std::ssize(cores) < available_cores();
  const bool are_enough = options_.limits.threads <= std::ssize(cores);
  if (options_.uses_all_cores || !has_slow_cores || !are_enough) return;
  if (!keep_to(cores)) return;
  tell(fmt::format("using the {} fast core(s); --all-cores takes the others too", cores.size()));
  if (options_.limits.threads == 0) options_.limits.threads = static_cast<int>(cores.size());
}

Ending Agent::run(const Doorbell& stop) {
  prefer_fast_cores();
  Ending ending{.patience_ms = options_.wait_ms};
  while (pause_while_needed(stop)) {
    const bool was_working = ending.is_still_working;
    try {
      ending = take_part(stop, options_.is_service ? 0 : ending.patience_ms);
    } catch (const Error& failure) {
      ending = {.status = exit_status(failure.code()), .reason = failure};
    }
    ending.is_still_working |= was_working;
    if (ending.was_stopped) return ending;
    if (ending.was_called_away) continue;
    if (!options_.is_service) return ending;
    if (!await_next_run(stop, ending)) break;
  }
  return {.status = kInterruptedStatus, .is_still_working = ending.is_still_working};
}

bool Agent::pause_while_needed(const Doorbell& stop) {
  std::optional<std::string> told;
  while (true) {
    const std::optional<std::string> condition = power_policy_.pause_until(sensors());
    if (!condition) return true;
    if (condition != told) tell("pausing until " + *condition);
    told = condition;
    if (metrics_) {
      metrics_->start_again();
      metrics_->update({.rss_bytes = rss_bytes(), .sensors = sensors()}, /*is_in_a_run=*/false);
    }
    if (stop.wait(kSenseMs)) return false;
  }
}

// After a failure a service tries again soon, in case another run has begun. If it then fails in the same
// way, it waits for longer. A new token ends the wait at once.
bool Agent::await_next_run(const Doorbell& stop, const Ending& last) {
  constexpr double kLookMs = 250;
  constexpr double kBackOffMs = 30'000;
  std::optional<std::string> failure;
  if (last.reason) failure = last.reason->render();
  const bool repeats = failure && failure == last_failure_;
  last_failure_ = failure;
  if (!repeats) tell((failure ? *failure + "\n" : "") + "waiting for the next run");
  const double end_ms = monotonic_ms() + (repeats ? kBackOffMs : kLookMs);
  while (monotonic_ms() < end_ms && token_text() == token_) {
    if (stop.wait(kLookMs)) return false;
  }
  return true;
}

std::unique_ptr<Mesh> Agent::open_mesh(const Token& token, const Spool& spool) const {
  if (!last_failure_)
    tell("dialling the orchestrator at " +
         (options_.web ? options_.web->url : options_.orchestrator.value_or(token.address).text()));
  if (options_.web)
    return std::make_unique<LinkMesh>(make_web_carrier(keys_, *options_.web, token.orchestrator_key, tell),
                                      spool);
  const Address address = options_.orchestrator.value_or(token.address);
  // Another port than the orchestrator's own is a proxy or a tunnel, which shared memory must not go around.
  const Distance distance = address.port == token.address.port ? distance_of(address) : Distance::remote;
  return std::make_unique<ZmqMesh>(keys_, address, token.orchestrator_key, options_.listen, spool, distance);
}

Ending Agent::run_shell(Mesh& mesh, Driver& driver, const Doorbell& stop, OwnerLog* log) {
  const SensorWatch watch(
      sensors(), [this] { return read_all_sensors(); }, kSenseMs);
  const auto calls_away = [&](bool is_admitted) {
    if (power_policy_.pause_until(watch.latest())) return true;
    // The file is read only while the agent is dialling, when no heartbeat is due.
    return options_.is_service && !is_admitted && token_text() != token_;
  };
  Surroundings surroundings{
      .stop = stop, .sensors = [&watch] { return watch.latest(); }, .calls_away = calls_away, .log = log};
  if (metrics_) {
    metrics_->start_again();
    surroundings.on_usage = std::bind_front(&OwnMetrics::update, &*metrics_);
    surroundings.on_sent = std::bind_front(&OwnMetrics::note, &*metrics_);
  }
  Shell shell(mesh, driver, std::move(surroundings));
  while (true) {
    shell.turn();
    if (std::optional<Ending> ending = shell.ending()) return *std::move(ending);
  }
}

Ending Agent::take_part(const Doorbell& stop, int64_t wait_ms) {
  token_ = token_text();
  if (!token_ || token_->empty())
    throw error(Code::token, "there is no token in {} yet", options_.join.substr(1))
        .hint("copy 'join-token' there from the run folder");
  const Token token = Token::parse(*token_);
  const Checksum run = Checksum().add(token.orchestrator_key);
  const std::unique_ptr<FileLock> lock = lock_state(options_.state, run.value(), options_.wait_ms, stop);
  if (!lock) return {.status = kInterruptedStatus, .was_stopped = true};
  RunSetup setup = set_up_run(options_.limits, options_.state, keys_, token);
  setup.limits.spool = Spool(options_.state, kAgentSpoolBytes);
  std::unique_ptr<Mesh> mesh = open_mesh(token, setup.limits.spool);
  EngineThread* engine = nullptr;
  auto driver = std::make_unique<Driver>(Hello{.name = options_.name,
                                               .secret = token.secret,
                                               .pid = getpid(),
                                               .port = mesh->port(),
                                               .session = random_number(),
                                               .memory_bytes = setup.limits.usable_bytes(),
                                               .disk_bytes = free_disk_bytes(options_.state)},
                                         wait_ms, [&](Engine::Finished finished) {
                                           auto made = std::make_unique<EngineThread>(setup.limits,
                                                                                      std::move(finished));
                                           engine = made.get();
                                           return made;
                                         });
  Ending ending = run_shell(*mesh, *driver, stop, setup.log.get());
  mesh.reset();
  ending.is_still_working = let_go(std::move(driver), *engine);
  return ending;
}

}  // namespace baton
