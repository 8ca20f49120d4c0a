#include "baton/orchestrator/monitor/panel.h"

#include <fmt/core.h>
#include <algorithm>
#include <nlohmann/json.hpp>
#include "baton/engine/base/units.h"
#include "baton/orchestrator/monitor/table.h"

namespace baton {

Names device_panel(const Json& view) {
  constexpr size_t kMostDevices = 8;
  std::vector<Names> rows;
  for (const auto& [name, device] : view.at("devices").items()) {
    const std::string state = device.value("state", "");
    const Json busy = device.value("busy", Json());
    const bool works = state == "working";
    rows.push_back({name, view.at("bottleneck") == name ? "bottleneck" : state,
                    works && busy.is_number() ? fmt::format("{:.0f}% busy", 100 * busy.get<double>()) : "",
                    device.contains("pid") ? format_bytes(device.value("used_bytes", 0.0)) : "",
                    device.value("detail", "")});
  }
  const size_t hidden = rows.size() - std::min(rows.size(), kMostDevices);
  if (hidden > 0) std::ranges::stable_partition(rows, [](const Names& row) { return row[1] != "working"; });
  rows.resize(rows.size() - hidden);
  Names lines = table_lines("llrrl", rows);
  if (hidden > 0) lines.push_back(fmt::format("  and {} more", hidden));
  if (view.at("recoveries") > 0 || view.at("moves") > 0) {
    lines.push_back(fmt::format("  recoveries {}, replayed steps {}, moves {}", view.at("recoveries").dump(),
                                view.at("replayed_steps").dump(), view.at("moves").dump()));
  }
  return lines;
}

}  // namespace baton
