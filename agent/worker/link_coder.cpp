#include "baton/agent/worker/link_coder.h"

#include <algorithm>

#include "baton/engine/base/checksum.h"
#include "baton/engine/graph/cut_name.h"

namespace baton {
namespace {

std::span<const int64_t> samples_of(const TaskJob& job, const Graph& graph) {
  BATON_CHECK(std::ssize(job.samples) == graph.samples());
  const MicroBatch part = locate_micro_batch(graph.lanes, job.call.micro_batch);
  return std::span(job.samples).subspan(part.first_sample, part.samples);
}

}  // namespace

LinkCoder::LinkCoder(const Plan& plan, Backend& backend)
    : backend_(backend),
      codecs_(plan.codecs),
      replicas_(plan.replicas),
      device_(plan.stages.empty() ? ""
                                  : replicas_.at(plan.stages[0].index).devices.at(plan.stages[0].replica)),
      most_bytes_(plan.change_room.device_bytes),
      sent_(plan.change_room.link_bytes),
      link_bytes_(plan.change_room.link_bytes) {}

bool LinkCoder::sends_changes(const TaskJob& job, const std::string& name) const {
  if (!codecs_.sends_changes || job.samples.empty()) return false;
  const std::optional<CutName> cut = CutName::parse(name);
  return cut && cut->kind == CutName::Kind::activation;
}

// Always a copy, since the value is in the stage's arena, which the next task writes over.
Tensor LinkCoder::encode(const TaskJob& job, const Graph& graph, const Output& output, int place,
                         const Tensor& value) {
  const Packing packing = output.kind == OutputKind::send ? codecs_.packing_for(output.name) : Packing{};
  // What is rounded must not depend on the deal, even where both stages of a micro-batch run here.
  if (packing.is_lossless() || replicas_.at(output.stage).devices == replicas_.at(job.stage).devices)
    return backend_.fetch(value);
  if (!sends_changes(job, output.name) || !packing.applies_to(value.type()))
    return backend_.pack(value, packing);
  const std::string taker = replicas_.at(output.stage).takers_of(graph.lanes, job.call.micro_batch).at(0);
  // A tensor's name differs from one graph to the next, but not its place.
  const uint64_t link =
      Checksum().add(fmt::format("{} {} {} {}", job.stage, device_, output.stage, taker)).value();
  return sent_.encode({.link = static_cast<std::uint32_t>(link), .tensor = static_cast<std::uint32_t>(place)},
                      value.moved_to(nullptr), samples_of(job, graph), packing);
}

void LinkCoder::decode(const TaskJob& job, const Graph& graph, TensorMap& inputs) {
  for (auto& [name, value] : inputs) {
    if (value.dtype() != DType::u8 || !sends_changes(job, name)) continue;
    const TensorType& type = std::ranges::find(graph.tensors, name, &TensorInfo::name)->type;
    if (type.dtype != DType::f32) continue;
    SampleChanges& received = received_.try_emplace(job.stage, link_bytes_).first->second;
    value = received.decode(value, type, samples_of(job, graph));
    if (received.used_bytes() > most_bytes_)
      throw error(Code::protocol, "it is asked to remember more samples than its plan has room for");
  }
}

}  // namespace baton
