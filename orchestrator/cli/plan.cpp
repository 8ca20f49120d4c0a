// `baton plan`: starts and measures the devices, and explains where the stages would go.
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/console.h"
#include "baton/orchestrator/cli/storage_table.h"
#include "baton/orchestrator/monitor/table.h"
#include "baton/orchestrator/planner/placer.h"
#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/run/measure.h"

namespace baton {
namespace {

Json describe(const Experiment& experiment, const Placement& placement, const Forecast& forecast) {
  const Model& model = experiment.objective.model;
  Json json = {
      {"predicted_step_s", forecast.step_s}, {"bottleneck", forecast.bottleneck}, {"stages", Json::array()}};
  for (size_t index = 0; index < placement.size(); ++index) {
    json["stages"].push_back(
        {{"device", placement[index].device},
         {"layers", describe_stage(model, placement, index)},
         {"until", std::ranges::lower_bound(model.layers, placement[index].end, {}, &Layer::end)->name}});
    if (!placement[index].others.empty()) json["stages"].back()["devices"] = placement[index].devices();
  }
  for (const auto& [device, load] : forecast.devices)
    json["devices"][device] = {{"memory_bytes", load.bytes},
                               {"busy_share", load.busy_s / forecast.step_s},
                               {"recomputes", load.recomputes},
                               {"streams_frozen", load.streams_frozen}};
  return json;
}

Json compare(const Experiment& experiment, const Placer& placer, const Placement& placement,
             const Situation& situation) {
  Forecast forecast = placer.forecast(placement, situation);
  std::optional<std::string> misfit;
  try {
    forecast = placer.fit(placement, situation, true).value_or(Deployment{}).forecast;
  } catch (const Error& failure) {
    misfit = failure.what();
  }
  Json json = describe(experiment, placement, forecast);
  json["fits"] = !misfit;
  if (misfit) json["why_not"] = *misfit;
  return json;
}

/// Of the placements on a single device: the fastest that fits, or else the fastest.
Json best_single(const Experiment& experiment, const Placer& placer, const Situation& situation) {
  std::multimap<double, Placement> by_time;
  for (const Offer& offer : situation.offers) {
    const Placement placement = placer.all_on(offer.device, situation);
    if (std::ranges::none_of(by_time, [&](const auto& entry) { return entry.second == placement; }))
      by_time.emplace(placer.forecast(placement, situation).step_s, placement);
  }
  for (const auto& entry : by_time) {
    if (Json json = compare(experiment, placer, entry.second, situation); json["fits"]) return json;
  }
  return compare(experiment, placer, by_time.begin()->second, situation);
}

/// Null unless more micro-batches would clearly help. The estimate takes a sample to cost the same in each.
Json advise(const Placer& placer, const Segment& segment, const Situation& situation, double step_s) {
  constexpr double kClearGain = 0.85;
  constexpr int kMost = 64;
  Json advice;
  for (int count = 2 * placer.costs().micro_batches;
       count <= kMost && 2 * count <= segment.graphs[0].samples(); count *= 2) {
    const double seconds =
        placer.forecast(placer.place(situation, count).value_or(Placement{}), situation, count).step_s;
    if (seconds > kClearGain * step_s) continue;
    step_s = seconds;
    advice = {{"micro_batches", count}, {"predicted_step_s", seconds}};
  }
  return advice;
}

/// What faster links would give, and unless the placement is written, one more device. Null with clients,
/// whose number and links the experiment fixes.
Json imagine(const Experiment& experiment, const Placer& placer, const Situation& situation) {
  constexpr double kFasterLinks = 10;
  if (experiment.clients) return {};
  Fleet fleet = situation.fleet;
  for (auto& entry : fleet.links) entry.second.bytes_per_s *= kFasterLinks;
  const Situation faster{situation.offers, fleet};
  const double step_s = placer.forecast(placer.place(faster).value_or(Placement{}), faster).step_s;
  Json json = {{"faster_links", {{"factor", kFasterLinks}, {"predicted_step_s", step_s}}}};
  if (!experiment.placement.empty() || experiment.splits_evenly) return json;

  std::multimap<double, Offer> by_time;
  for (const Offer& offer : situation.offers) {
    if (std::ranges::count(experiment.owned, offer.device, &OwnedBlock::device) == 0)
      by_time.emplace(placer.forecast(placer.all_on(offer.device, situation), situation).step_s, offer);
  }
  if (by_time.empty()) return json;
  Situation larger = situation;
  larger.offers.push_back(by_time.begin()->second);
  json["one_more_device"] = {{"like", larger.offers.back().device},
                             {"predicted_step_s", placer.shortest_step_s(larger)}};
  return json;
}

void print_imagined(const Json& imagined) {
  if (imagined.is_null()) return;
  fmt::print("\nWith {} times the bandwidth on all links, a step could take {}.\n",
             imagined["faster_links"]["factor"].get<double>(),
             format_seconds(imagined["faster_links"]["predicted_step_s"]));
  if (!imagined.contains("one_more_device")) return;
  fmt::print("With one more device like '{}', on a machine of its own, it could take {}.\n",
             imagined["one_more_device"]["like"].get<std::string>(),
             format_seconds(imagined["one_more_device"]["predicted_step_s"]));
}

Json plan_phase(const Experiment& experiment, const Segment& segment, const Catalog& catalog,
                const Situation& situation) {
  const double start_ms = monotonic_ms();
  const Placer placer(experiment, segment, catalog);
  const std::optional<Deployment> deployment = placer.plan(situation, true);
  if (!deployment) throw error(Code::lost, "a device that the run needs has gone");
  const double planning_s = (monotonic_ms() - start_ms) / 1000;
  Json json = compare(experiment, placer, deployment->placement, situation);
  if (!segment.phase->name.empty()) json["phase"] = segment.phase->name;
  json["storage"] = storage_as_json(storage_of(experiment, *segment.phase, *deployment, situation.offers));
  json["planning_s"] = planning_s;
  json["equal_split"] = compare(experiment, placer, placer.equal_split(situation), situation);
  json["best_single"] = best_single(experiment, placer, situation);
  json["what_if"] = imagine(experiment, placer, situation);
  json["advice"] = advise(placer, segment, situation, deployment->forecast.step_s);
  return json;
}

void print_placement(const std::string& title, const Json& plan) {
  fmt::print("\n{}: {} a step, limited by {}\n", title, format_seconds(plan["predicted_step_s"]),
             plan["bottleneck"].get<std::string>());
  std::vector<Names> rows = {{"device", "layers", "memory", "busy", ""}};
  for (const Json& stage : plan["stages"]) {
    for (const Json& device : stage.value("devices", Json::array({stage["device"]}))) {
      const Json& load = plan["devices"][device.get<std::string>()];
      Names notes;
      if (stage.contains("devices")) notes.emplace_back("a replica");
      if (load["recomputes"]) notes.emplace_back("recomputes activations");
      if (load["streams_frozen"]) notes.emplace_back("reads its frozen weights from disk");
      rows.push_back({device, stage["layers"], format_bytes(load["memory_bytes"]),
                      fmt::format("{:.0f}%", 100 * load["busy_share"].get<double>()),
                      fmt::format("{}", fmt::join(notes, ", "))});
    }
  }
  print_table("llrrl", rows);
  if (!plan["fits"]) fmt::print("It does not fit: {}\n", plan["why_not"].get<std::string>());
}

std::string why_left_out(const Device& device, const Json& measured) {
  if (!measured["devices"].contains(device.name)) return "it has not joined";
  std::string why = "it would not help with its speed and links";
  if (device.memory_bytes != 0) why += ", and its " + format_bytes(static_cast<double>(device.memory_bytes));
  return why;
}

void print_phase(const Experiment& experiment, const Json& plan, const Json& measured) {
  if (plan.contains("phase")) fmt::print("\nPhase '{}'\n", plan["phase"].get<std::string>());
  print_placement(experiment.placement.empty() ? "The plan" : "The written placement", plan);
  for (const Device& device : experiment.devices) {
    if (experiment.placement.empty() && !plan["devices"].contains(device.name) &&
        !experiment.is_in_group(device.name))
      fmt::print("'{}' is left out, because {}\n", device.name, why_left_out(device, measured));
  }
  print_storage(plan["storage"]);
  print_placement("An equal split", plan["equal_split"]);
  print_placement("The best single device", plan["best_single"]);
  print_imagined(plan["what_if"]);
  if (plan["advice"].is_null()) return;
  fmt::print(
      "\nWith train.micro_batches={}, a step could take about {}. That changes what batch normalisation "
      "sees.\n",
      plan["advice"]["micro_batches"].get<int>(), format_seconds(plan["advice"]["predicted_step_s"]));
}

void add_measurements(const Experiment& experiment, const Fleet& fleet, Json& json) {
  json["emulated"] = experiment.is_emulated();
  for (const auto& [name, profile] : fleet.profiles) {
    json["measured"]["devices"][name] = {{"backend", profile.backend},
                                         {"threads", profile.threads},
                                         {"free_bytes", profile.free_bytes},
                                         {"emulated", experiment.is_emulated(name)}};
  }
  json["measured"]["links"] = Json::array();
  for (const auto& [ends, link] : fleet.links) {
    json["measured"]["links"].push_back({{"from", ends.first.label()},
                                         {"to", ends.second.label()},
                                         {"bytes_per_s", link.bytes_per_s},
                                         {"latency_s", link.latency_s}});
  }
}

void print_measurements(const Json& measured) {
  std::vector<Names> rows = {{"device", "back end", "threads", "free memory", ""}};
  for (const auto& [name, device] : measured["devices"].items())
    rows.push_back({name, device["backend"], device["threads"].dump(), format_bytes(device["free_bytes"]),
                    device["emulated"] ? "emulated" : ""});
  print_table("llrrl", rows);
  rows = {{"link between", "and", "bandwidth", "latency"}};
  for (const Json& link : measured["links"])
    rows.push_back(
        {link["from"], link["to"], format_bandwidth(link["bytes_per_s"]), format_seconds(link["latency_s"])});
  fmt::print("\n");
  print_table("llrr", rows);
}

}  // namespace

int plan_command(const PlanArguments& arguments) {
  QuietConsole console;
  const Measurement measured = measure(arguments.experiment, arguments.listening, console, signalled_stop());
  const Experiment& experiment = measured.scheduled->experiment;
  std::vector<Json> phases;
  for (const Segment& segment : measured.scheduled->schedule.segments())
    phases.push_back(
        plan_phase(experiment, segment, measured.scheduled->catalog, {measured.offers, measured.fleet}));

  Json json = phases[0];
  if (phases.size() > 1) json["phases"] = phases;
  add_measurements(experiment, measured.fleet, json);
  if (arguments.json) {
    fmt::print("{}\n", dump(json, 2));
    return 0;
  }
  print_measurements(json["measured"]);
  for (const Json& phase : phases) print_phase(experiment, phase, json["measured"]);
  if (experiment.is_emulated()) fmt::print("\nThese figures are for emulated devices.\n");
  return 0;
}

}  // namespace baton
