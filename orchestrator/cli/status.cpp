// `baton status` and `baton release`: what an operator does to a run from outside, through its folder.
#include <nlohmann/json.hpp>
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/telemetry/run_folder.h"
#include "baton/orchestrator/telemetry/table.h"

namespace baton {
namespace {

void require_run(const std::filesystem::path& folder) {
  if (!RunFolder::holds_a_run(folder))
    throw error(Code::usage, "{} holds no run", folder.string()).hint("name the --out folder of a run");
}

/// Applies one line of events.jsonl to the devices and counts in `status`.
void take_event(const Json& line, Json& status) {
  const std::string event = line.at("event");
  Json& devices = status["devices"];
  if (event == "listening") devices = Json::object();
  if (event == "recovered") status["recoveries"] = status["recoveries"].get<int64_t>() + 1;
  if (event == "joined")
    devices[line.at("device").get<std::string>()] = {{"state", "joined"}, {"pid", line.at("pid")}};
  if (event == "lost" || event == "left" || event == "waiting") {
    devices[line.at("device").get<std::string>()] = {{"state", event == "waiting" ? "awaited" : event},
                                                     {"detail", line.value("detail", "")}};
  }
  if (event != "planned") return;
  if (line.contains("emulated")) status["emulated"] = true;
  for (Json& device : devices) {
    if (device["state"] == "awaited") device["state"] = "lost";
    if (device.contains("pid")) device = {{"state", "spare"}, {"pid", device["pid"]}};
  }
  for (const Json& stage : line.at("stages")) {
    for (const std::string& name : stage.value("clients", Names{stage.at("device").get<std::string>()})) {
      Json& device = devices[name];
      device["state"] = "working";
      device["detail"] =
          (device.contains("detail") ? device["detail"].get<std::string>() + ", " : "layers ") +
          stage.at("layers").get<std::string>();
    }
  }
}

Json read_status(const std::filesystem::path& folder) {
  Json status = {{"status", nullptr},
                 {"step", 0},
                 {"checkpoint_step", nullptr},
                 {"recoveries", 0},
                 {"devices", Json::object()}};
  read_log(folder / "events.jsonl", [&](const Json& line) {
    take_event(line, status);
    return true;
  });
  read_log(folder / "metrics.jsonl", [&](const Json& line) {
    for (const char* key : {"step", "epoch", "loss", "test"}) {
      if (line.contains(key)) status[key] = line[key];
    }
    return true;
  });
  FolderDisk disk(folder / "checkpoints");
  if (const Ints steps = CheckpointStore(disk).steps(); !steps.empty()) status["checkpoint_step"] = steps[0];
  const bool waits = std::any_of(status["devices"].begin(), status["devices"].end(),
                                 [](const Json& device) { return device["state"] == "awaited"; });
  const bool is_alive = FileLock::is_held(RunFolder::lock_file(folder));
  const Json summary = RunFolder::read_summary(folder);
  status["status"] = summary.value("status", is_alive ? (waits ? "waiting" : "running") : "stopped");
  for (Json& device : status["devices"]) {
    if (!is_alive && device["state"] != "lost" && device["state"] != "left")
      device = {{"state", "was " + device.value("state", "")}, {"detail", device.value("detail", "")}};
  }
  if (summary.contains("error")) status["error"] = summary["error"];
  return status;
}

}  // namespace

int status_command(const std::filesystem::path& folder, bool json) {
  require_run(folder);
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

int release_command(const std::filesystem::path& folder, const std::string& device) {
  require_run(folder);
  const RunIdentity identity(folder);
  const Bindings bindings = identity.bindings();
  if (!bindings.contains(device))
    throw error(Code::usage, "no agent has joined this run as '{}'", device)
        .hint(suggest(device, keys_of(bindings)));
  identity.release(device);
  fmt::print("The next agent with the token may take the name '{}'\n", device);
  return 0;
}

}  // namespace baton
