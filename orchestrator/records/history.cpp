#include "baton/orchestrator/records/history.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/spelling.h"
#include "baton/orchestrator/coordinator/run_event.h"

namespace baton {
namespace {

constexpr size_t kMostEvents = 500;

void add_if_finite(Curve& curve, double step, const Json& value) {
  if (value.is_number() && std::isfinite(value.get<double>())) curve.add(step, value);
}

/// Routine events come so often that they would push the others out of the list.
bool is_routine(const std::optional<EventKind>& event, const Json& line) {
  return event == EventKind::checkpoint || event == EventKind::turn || event == EventKind::enlisted ||
         event == EventKind::serving || event == EventKind::delivered ||
         (event == EventKind::round && !line.contains("missing"));
}

}  // namespace

History History::read(const std::filesystem::path& folder) {
  History history;
  for (const char* log : {"metrics.jsonl", "events.jsonl"}) {
    read_log(folder / log, [&](const Json& line) {
      history.take(line);
      return true;
    });
  }
  return history;
}

void History::take(const Json& line) {
  time_s_ = std::max(time_s_, line.value("time_s", 0.0));
  if (line.contains("event")) {
    take_event(line);
  } else {
    take_figures(line);
  }
}

void History::take_figures(const Json& line) {
  const double step = line.at("step");
  for (const char* key : {"step", "epoch", "loss", "lr", "epsilon", "phase", "test", "validation"}) {
    if (const auto found = line.find(key); found != line.end()) latest_[key] = *found;
  }
  if (const auto loss = line.find("loss"); loss != line.end()) add_if_finite(loss_, step, *loss);
  if (const auto terms = line.find("terms"); terms != line.end()) {
    for (const auto& [name, value] : terms->items()) add_if_finite(terms_[name], step, value);
  }
  for (const std::string source : {"test", "validation"}) {
    const auto scores = line.find(source);
    if (scores == line.end()) continue;
    if (line.contains("round")) take_round(line, source, *scores);
    if (!scores->contains("models")) {
      take_scores(step, source, *scores);
      return;
    }
    for (const auto& [model, own] : scores->at("models").items())
      take_scores(step, model + ", " + source, own);
  }
}

void History::take_round(const Json& line, const std::string& source, const Json& scores) {
  // With validation data the test comes only once, at the end.
  if (source == "test" && latest_.contains("validation")) return;
  const double round = line.at("round");
  add_if_finite(rounds_["bytes"], round, line.at("bytes"));
  for (const auto& [score, value] : scores.items()) {
    if (score != "samples") add_if_finite(rounds_[score], round, value);
  }
  for (const auto& [score, spread] : line.at("spread").items()) {
    add_if_finite(rounds_[score + ".p10"], round, spread.at(1));
    add_if_finite(rounds_[score + ".p50"], round, spread.at(2));
    add_if_finite(rounds_[score + ".p90"], round, spread.at(3));
  }
}

void History::take_scores(double step, const std::string& series, const Json& scores) {
  for (const auto& [score, value] : scores.items()) {
    if (score != "samples") add_if_finite(scores_[score][series], step, value);
  }
}

void History::take_event(const Json& line) {
  const std::optional<EventKind> event = parse_event_kind(line.at("event").get<std::string>());
  if (event == EventKind::listening) devices_ = Json::object();
  if (event == EventKind::checkpoint || (event == EventKind::resumed && line.at("step") > 0))
    latest_["checkpoint_step"] = line.at("step");
  if (event == EventKind::recovered) {
    ++recoveries_;
    replayed_steps_ += line.value("replayed_steps", int64_t{0});
  }
  if (event == EventKind::joined)
    devices_[line.at("device").get<std::string>()] = {{"state", "joined"}, {"pid", line.at("pid")}};
  if (event == EventKind::lost || event == EventKind::left || event == EventKind::waiting) {
    devices_[line.at("device").get<std::string>()] = {
        {"state", event == EventKind::waiting ? "awaited" : to_string(*event)},
        {"detail", line.value("detail", "")}};
  }
  if (event == EventKind::answered)
    devices_[line.at("device").get<std::string>()] = {{"state", "joined"}, {"pid", nullptr}};
  if (event == EventKind::planned) take_plan(line);
  if (event == EventKind::enlisted)
    devices_[line.at("device").get<std::string>()].update({{"state", "working"}, {"detail", client_layers_}});
  if (is_routine(event, line)) return;
  events_.push_back(line);
  if (events_.size() <= kMostEvents) return;
  events_.pop_front();
  ++earlier_events_;
}

void History::take_plan(const Json& line) {
  if (line.contains("emulated")) latest_["emulated"] = true;
  for (Json& device : devices_) {
    if (device["state"] == "awaited") device["state"] = "lost";
    if (device.contains("pid")) device = {{"state", "spare"}, {"pid", device["pid"]}};
  }
  Json plan = {{"phase", line.value("phase", "") + line.value("detail", "")},
               {"bottleneck", line.value("bottleneck", "")},
               {"stages", Json::array()}};
  for (const Json& stage : line.at("stages")) {
    const std::string layers = stage.at("layers");
    plan["stages"].push_back({{"device", stage.at("device")}, {"layers", layers}});
    for (const std::string& name : stage.value("clients", Names{stage.at("device").get<std::string>()})) {
      Json& device = devices_[name];
      device["state"] = "working";
      device["detail"] =
          (device.contains("detail") ? device["detail"].get<std::string>() + ", " : "layers ") + layers;
      if (stage.contains("clients")) client_layers_ = device["detail"];
    }
  }
  // A new phase has a plan of its own, so only other stages within one phase count as a move.
  if (plan_["phase"] == plan["phase"] && plan_["stages"] != plan["stages"]) ++moves_;
  plan_ = std::move(plan);
}

Json History::status(const Json& summary, bool is_alive) const {
  const bool waits = std::any_of(devices_.begin(), devices_.end(),
                                 [](const Json& device) { return device.value("state", "") == "awaited"; });
  // Only a run that has ended has a summary, which then says how.
  const char* unended = "stopped";
  if (is_alive) unended = waits ? "waiting" : "running";
  Json status = {{"status", summary.value("status", unended)}};
  status.update(latest_);
  status["recoveries"] = recoveries_;
  status["devices"] = devices_;
  if (summary.contains("error")) status["error"] = summary["error"];
  return status;
}

Json History::view(const Json& summary, bool is_alive) const {
  Json view = status(summary, is_alive);
  view.update({{"time_s", time_s_},
               {"replayed_steps", replayed_steps_},
               {"moves", moves_},
               {"plan", plan_},
               {"events", events_},
               {"earlier_events", earlier_events_}});
  if (summary.contains("clients")) view["clients"] = summary["clients"];
  Json& curves =
      view["curves"] = {{"loss", loss_.to_json()}, {"terms", Json::object()}, {"scores", Json::object()}};
  for (const auto& [name, curve] : terms_) curves["terms"][name] = curve.to_json();
  for (const auto& [name, curve] : rounds_) curves["rounds"][name] = curve.to_json();
  for (const auto& [score, all] : scores_) {
    for (const auto& [series, curve] : all) curves["scores"][score][series] = curve.to_json();
  }
  return view;
}

}  // namespace baton
