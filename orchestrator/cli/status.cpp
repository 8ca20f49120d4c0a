// `baton status`, `release`, `invite` and `revoke`: what an operator does to a run from outside, through its
// folder.
#include <unistd.h>

#include <nlohmann/json.hpp>
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/launch/web_entrance.h"
#include "baton/orchestrator/monitor/table.h"
#include "baton/orchestrator/records/history.h"
#include "baton/orchestrator/records/run_folder.h"

namespace baton {
namespace {

/// A run whose owners have yet to describe their data counts too.
void require_any_run(const std::filesystem::path& folder) {
  if (!RunFolder::is_starting(folder)) RunFolder::require_run(folder);
}

Json read_status(const std::filesystem::path& folder) {
  const bool is_alive = FileLock::is_held(RunFolder::lock_file(folder));
  Json status = History::read(folder).status(RunFolder::read_summary(folder), is_alive);
  FolderDisk disk(folder / "checkpoints");
  const Ints steps = CheckpointStore(disk).steps();
  status["checkpoint_step"] = steps.empty() ? Json() : Json(steps[0]);
  // The log of a run that is over still has its devices as they last were.
  for (Json& device : status["devices"]) {
    if (!is_alive && device["state"] != "lost" && device["state"] != "left")
      device = {{"state", "was " + device.value("state", "")}, {"detail", device.value("detail", "")}};
  }

  return status;
}

/// A name that the run does not have may be that of a site which is yet to be added, so that is only a
/// warning.
void check_can_be_invited(const std::filesystem::path& folder, const std::string& device) {
  require_any_run(folder);
  check_new_name(device, {});
  if (!RunFolder::holds_a_run(folder)) return;
  Experiment experiment{load_document(folder / "experiment.yaml", {})};
  read_devices(experiment);
  const auto found = std::ranges::find(experiment.devices, device, &Device::name);
  if (found == experiment.devices.end()) {
    fmt::print(stderr, "warning: the run has no device '{}' yet; {}\n", device,
               suggest(device, names_of(experiment.devices)));
  } else if (!found->joins()) {
    throw error(Code::usage, "Baton starts the agent of '{}' itself, so it needs no token of its own", device)
        .hint("tokens are for devices with 'launch: join'");
  }
}

}  // namespace

int status_command(const std::filesystem::path& folder, bool json) {
  require_any_run(folder);
  Json status = read_status(folder);
  if (json) {
    fmt::print("{}\n", dump(status, 2));
    return 0;
  }
  const std::string state = status["status"];
  std::vector<Names> rows = {
      {"status", state == "stopped" ? "stopped without a word; go on with --resume" : state}};
  for (const char* key :
       {"error", "step", "epoch", "loss", "test", "checkpoint_step", "recoveries", "emulated"}) {
    if (status.contains(key) && !status[key].is_null()) rows.push_back({key, dump(status[key])});
  }
  for (const auto& [name, device] : status["devices"].items()) {
    const std::string detail = device.value("detail", "");
    rows.push_back({"device " + name, device.value("state", "") + (detail.empty() ? "" : ": " + detail)});
  }
  print_table("ll", rows);
  return 0;
}

int invite_command(const std::filesystem::path& folder, const std::string& device) {
  check_can_be_invited(folder, device);
  const std::string token = RunIdentity(folder).invite(device);
  const std::optional<JoinLink> link = renew_join_link(folder, device, token);
  fmt::print("{}\n", link ? link->url : token);
  if (link && isatty(STDOUT_FILENO) != 0) fmt::print("{}\n", fmt::join(drawn_code(link->code), "\n"));
  return 0;
}

int revoke_command(const std::filesystem::path& folder, const std::string& device) {
  check_can_be_invited(folder, device);
  RunIdentity(folder).revoke(device);
  fmt::print("No token admits '{0}' any more; 'baton invite' gives it a new one\n", device);
  return 0;
}

int release_command(const std::filesystem::path& folder, const std::string& device) {
  require_any_run(folder);
  const RunIdentity identity(folder);
  const auto bindings = identity.bindings();
  if (!bindings.contains(device))
    throw error(Code::usage, "no agent has joined this run as '{}'", device)
        .hint(suggest(device, keys_of(bindings)));
  identity.release(device);
  fmt::print("The next agent with the token may take the name '{}'\n", device);
  return 0;
}

}  // namespace baton
