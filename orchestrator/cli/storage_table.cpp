#include "baton/orchestrator/cli/storage_table.h"

#include <nlohmann/json.hpp>
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/monitor/table.h"

namespace baton {

Json storage_as_json(const Storage& storage) {
  Json json = {{"orchestrator",
                {{"memory_bytes", rss_bytes() + storage.orchestrator_memory_bytes},
                 {"disk_bytes", storage.orchestrator_disk_bytes}}}};
  for (const auto& [device, bytes] : storage.disk_bytes) json["devices"][device]["disk_bytes"] = bytes;
  for (const auto& [device, holder] : storage.replication.holders)
    json["devices"][device]["replicas_on"] = holder;
  return json;
}

void print_storage(const Json& storage) {
  fmt::print("\nOn disk, for frozen weights, snapshots and replicas:\n");
  std::vector<Names> rows = {{"device", "at most", "its replicas go to"}};
  for (const auto& [name, device] : storage["devices"].items())
    rows.push_back({name, format_bytes(device["disk_bytes"]), device.value("replicas_on", "nobody")});
  print_table("lrl", rows);
  fmt::print("The orchestrator takes about {} of memory, and at most {} in the run folder.\n",
             format_bytes(storage["orchestrator"]["memory_bytes"]),
             format_bytes(storage["orchestrator"]["disk_bytes"]));
}

}  // namespace baton
