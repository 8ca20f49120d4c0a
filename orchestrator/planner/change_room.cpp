#include "baton/orchestrator/planner/change_room.h"

#include <algorithm>
#include <map>

#include "baton/engine/formats/sample_changes.h"
#include "baton/engine/graph/cut_name.h"

namespace baton {
namespace {

/// By the receiving stage: what it takes to remember all activations of one sample.
std::map<int, int64_t> bytes_of_one_sample(const Graph& graph) {
  std::map<int, int64_t> bytes;
  for (const Output& output : graph.outputs) {
    const std::optional<CutName> cut = CutName::parse(output.name);
    const TensorInfo& tensor = graph.tensors[output.tensor];
    if (output.kind == OutputKind::send && cut && cut->kind == CutName::Kind::activation && tensor.lane == 0)
      bytes[output.stage] += SampleChanges::remembered_bytes(tensor.type.elements() / graph.lanes[0].samples);
  }
  return bytes;
}

}  // namespace

std::map<std::string, ChangeRoom> room_for_changes(const Experiment& experiment, const Deployment& deployment,
                                                   const std::vector<Offer>& offers) {
  if (!experiment.codecs.sends_changes) return {};
  std::map<std::string, int64_t> ends;
  int64_t link_bytes = 0;
  for (const StageProgram& stage : deployment.stages) {
    for (const auto& [receiver, bytes] : bytes_of_one_sample(stage.graphs[0])) {
      if (deployment.replicas[stage.index].devices == deployment.replicas[receiver].devices) continue;
      for (const std::string& from : deployment.replicas[stage.index].devices) {
        for (const std::string& to : deployment.replicas[receiver].devices) {
          ++ends[from];
          ++ends[to];
          link_bytes = std::max(link_bytes, bytes * experiment.objective.data.samples());
        }
      }
    }
  }
  const auto is_local = [&](const auto& end) { return experiment.device(end.first).is_local(); };
  const int64_t local_devices = std::ranges::count_if(ends, is_local);
  for (const auto& end : ends) {
    const int64_t limit_bytes = std::ranges::find(offers, end.first, &Offer::device)->memory_bytes;
    if (limit_bytes == 0) continue;
    // Without a stated limit, each local agent has offered all that is free on this machine.
    const int64_t sharing =
        is_local(end) && experiment.device(end.first).memory_bytes == 0 ? local_devices : 1;
    const int64_t free_bytes = (limit_bytes / sharing) - deployment.forecast.devices.at(end.first).bytes;
    link_bytes = std::clamp<int64_t>(free_bytes / 2 / end.second, 0, link_bytes);
  }
  std::map<std::string, ChangeRoom> rooms;
  for (const auto& [device, count] : ends)
    rooms[device] = {.link_bytes = link_bytes, .device_bytes = count * link_bytes};
  return rooms;
}

}  // namespace baton
