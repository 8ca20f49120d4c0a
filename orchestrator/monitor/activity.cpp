#include "baton/orchestrator/monitor/activity.h"

#include <nlohmann/json.hpp>
#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/records/summary.h"

namespace baton {
namespace {

constexpr int kActivityVersion = 1;
constexpr size_t kMostSpans = 2000;

}  // namespace

Json Activity::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "activity.json";
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return Json::object();
  Json json = Json::parse(read_text_file(file, 1 << 26), nullptr, false);
  if (!json.is_object() || !json["version"].is_number()) return Json::object();
  if (json["version"] <= kActivityVersion) return json;
  throw error(Code::unsupported, "{} has format version {}, and this Baton reads up to version {}",
              file.string(), json["version"].dump(), kActivityVersion);
}

void Activity::take(double time_s, const Report& report, const RunStatus& status) {
  std::visit(Overloaded{
                 [&](const DeviceReport& device) { take(time_s, device); },
                 [&](const RunEvent& event) { take(event); },
                 [&](const Planned&) {
                   for (auto& [name, device] : devices_) {
                     device.meter.planned_bytes = 0;
                     device.meter.begin_plan();
                   }
                 },
                 [&](const StepReport&) {
                   samples_per_s_ = status.samples_per_s();
                   recent_samples_per_s_ = status.recent_samples_per_s();
                   recent_step_s_ = status.recent_step_s();
                 },
                 [&](const Crossed& crossed) {
                   for (const auto& [from, crossings] : crossed.senders) {
                     for (const auto& [key, traffic] : crossings) {
                       if (is_party(key.first)) link_bytes_[{from, key.first}] += traffic.bytes;
                     }
                   }
                 },
                 [&](const WorkReport& work) {
                   if (work.trains && !work.devices.empty() && !work.devices.begin()->second.spans.empty())
                     traced_ = work;
                 },
                 [&](const EvaluationReport& result) { scores_ = result.models.at(result.main); },
                 [](const auto&) {},
             },
             report);
}

void Activity::take(double time_s, const DeviceReport& report) {
  Watched& device = devices_[report.device];
  device.meter.limit_bytes = report.limit_bytes;
  if (report.is_ready) {
    device.platform = platform_of(report);
    device.meter.planned_bytes = report.ready.planned_bytes;
    device.meter.begin_plan();
  } else if (report.usage.sent_bytes > 0) {
    device.meter.take(time_s, report.usage);
  }
}

void Activity::take(const RunEvent& event) {
  const bool joins = event.kind == EventKind::joined;
  if (event.kind == EventKind::waiting) devices_.try_emplace(event.device);
  // The other events do not change whether a device is in the run.
  if (!joins && event.kind != EventKind::lost && event.kind != EventKind::left) return;
  Watched& device = devices_[event.device];
  device.is_up = joins;
  device.is_lost = event.kind == EventKind::lost;
  device.meter.interrupt();
}

Json Activity::links() const {
  Json links = Json::array();
  for (const auto& [ends, bytes] : link_bytes_) {
    Json& link =
        links.emplace_back(Json{{"from", ends.first.label()}, {"to", ends.second.label()}, {"bytes", bytes}});
    for (const auto& [near, far] : {Ends{ends.second, ends.first}, ends}) {
      if (near.is_orchestrator()) continue;
      const auto device = devices_.find(near.name());
      if (device != devices_.end() && device->second.meter.usage().round_trips_s.contains(far))
        link["round_trip_s"] = device->second.meter.usage().round_trips_s.at(far);
    }
  }
  return links;
}

Json Activity::timeline() const {
  Json spans = Json::array();
  for (const auto& [device, work] : traced_.devices) {
    for (const Span& span :
         std::span(work.spans).first(std::min(work.spans.size(), kMostSpans / traced_.devices.size()))) {
      spans.push_back({{"device", device},
                       {"name", span.name},
                       {"micro_batch", span.micro_batch},
                       {"start_s", span.start_s},
                       {"seconds", span.seconds}});
    }
  }
  return {{"step", traced_.step}, {"spans", std::move(spans)}};
}

Json Activity::to_json(bool has_ended) const {
  Json devices = Json::object();
  for (const auto& [name, device] : devices_) {
    const Usage& usage = device.meter.usage();
    Json& entry = devices[name] = {
        {"platform", device.platform},
        {"busy", or_null(has_ended ? device.meter.planned_busy() : device.meter.recent_busy())},
        {"planned_bytes", device.meter.planned_bytes},
        {"used_bytes", has_ended ? usage.peak_rss_bytes : usage.rss_bytes},
        {"limit_bytes", device.meter.limit_bytes}};
    for (const char* sensor : {"battery", "temperature"}) {
      if (usage.sensors.contains(sensor)) entry[sensor] = usage.sensors.at(sensor);
    }
  }
  return {{"version", kActivityVersion},
          {"steps", steps_},
          {"samples_per_s", has_ended ? or_null(samples_per_s_) : Json(recent_samples_per_s_)},
          {"step_s", recent_step_s_},
          {"devices", std::move(devices)},
          {"links", links()},
          {"timeline", timeline()},
          {"classes", classes_json(scores_)}};
}

void Activity::describe(MetricList& metrics) const {
  metrics.add("samples_per_second", "Training throughput over the last 50 steps.", recent_samples_per_s_);
  for (const auto& [name, device] : devices_) {
    metrics.add("device_up", "Whether a device's agent is in the run.", device.is_up ? 1 : 0,
                {{"device", name}});
    metrics.add("device_lost", "Whether it went without handing over, and is not back.",
                device.is_lost ? 1 : 0, {{"device", name}});
    device.meter.describe(name, metrics);
    for (const auto& [party, seconds] : device.meter.usage().round_trips_s) {
      if (device.is_up && is_party(party) && (party.is_orchestrator() || devices_.at(party.name()).is_up))
        describe_round_trip(name, party, seconds, metrics);
    }
  }
  for (const auto& [ends, bytes] : link_bytes_) {
    metrics.add("link_bytes_total", "The bytes of the tensors that were sent over a link.",
                static_cast<double>(bytes), {{"from", ends.first.label()}, {"to", ends.second.label()}});
  }
}

}  // namespace baton
