#include "baton/protocol/contracts/footprint.h"

#include <algorithm>
#include "baton/engine/base/units.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/model/lot.h"
#include "baton/engine/runtime/stage.h"

namespace baton {

namespace {

/// A node is there several times over while it is compiled: in the message, in the plan, and with its kernel.
size_t graph_bytes(const StageProgram& program) {
  constexpr size_t kNodeBytes = 1650;
  constexpr size_t kCopiesOfConstants = 3;
  size_t bytes = 0;
  for (const Graph& graph : program.graphs) {
    bytes += kNodeBytes * graph.nodes.size();
    for (const TensorInfo& tensor : graph.tensors)
      bytes += tensor.role == Role::constant ? kCopiesOfConstants * tensor.type.bytes() : 0;
  }
  return bytes;
}

/// Means are summed in double precision, and packed, one tensor at a time.
size_t averaging_bytes(const Stage& stage, const Copies& copies) {
  constexpr size_t kCopiesOfOne = 4;
  const size_t of_one = kCopiesOfOne * stage.largest_updated_bytes();
  const bool has_versions = copies.own_weights && !copies.own_optimizers;
  if (!copies.exchange) return has_versions ? of_one : 0;
  // The mean of all gradients, and what a sparse form has not yet sent of them.
  const size_t held = copies.exchange->is_sparse() ? 1 + copies.count : 1;
  // Its slices on their way out, and the others' on their way in. A lossy form is there packed too, and a
  // sparse one twice, which may save nothing.
  size_t travelling = copies.exchange->is_lossless() ? 2 : 3;
  if (copies.exchange->is_sparse()) ++travelling;
  if (!copies.shares_means) travelling = 0;
  return of_one + (stage.updated_bytes() * (held + travelling));
}

}  // namespace

std::map<std::string, size_t> fetched_weights(const StageProgram& program) {
  // For a smaller one, the call to the system would cost more than the reading.
  constexpr size_t kLeastStreamedBytes = 16 << 10;
  std::map<std::string, size_t> fetched;
  for (const auto& [name, type] : program.stored_frozen_types()) {
    const bool is_weight = type.dtype == DType::f32 || is_narrow(type.dtype);
    if (program.streams_frozen && is_weight && type.bytes() >= kLeastStreamedBytes) {
      fetched[name] = 0;
    } else if (is_narrow(type.dtype)) {
      fetched[name] = type.bytes();
    }
  }
  return fetched;
}

Copies copies_of(const Plan& plan) {
  if (plan.versions() > 1) return {.count = plan.versions(), .own_weights = true, .own_optimizers = false};
  const auto* server = std::get_if<ServerRole>(&plan.role);
  const int count = server == nullptr ? 1 : std::max(1, static_cast<int>(server->copies.size()));
  // Copies whose gradients are averaged before each update never differ, so they share their state.
  const bool may_differ = !plan.exchange();
  return {.count = count,
          .own_weights = may_differ,
          .own_optimizers = may_differ,
          .exchange = plan.exchange(),
          .correction = plan.correction,
          .shares_means = plan.shares_means()};
}

StageOptions stage_options(const StageProgram& program, const Copies& copies,
                           const OptimizerGroups& optimizers) {
  return {.optimizers = optimizers,
          .in_flight = program.in_flight,
          .fetched = fetched_weights(program),
          // Gradients are packed and averaged in their dense form.
          .has_sparse_gradients = !copies.exchange,
          .updates_per_layer = program.updates_per_layer};
}

void Footprint::add(const Stage& stage, const StageProgram& program, const Copies& copies) {
  constexpr size_t kOrdersAhead = 4;
  // What each further copy adds to the first.
  const size_t each = stage.arena_bytes() + (copies.own_weights ? stage.updated_bytes() : 0) +
                      (copies.own_optimizers ? stage.optimizer_bytes() : 0);
  planned_bytes += static_cast<int64_t>(stage.planned_bytes() + ((copies.count - 1) * each));

  // The corrected gradients, and the weights at the turn's start or the variates or both.
  const DriftCorrection& correction = copies.correction;
  const int further = (correction.proximal > 0 ? 1 : 0) + (correction.has_variates ? 1 : 0);
  if (correction.is_on())
    planned_bytes += static_cast<int64_t>(stage.updated_bytes()) * (1 + further) * copies.count;

  const Graph& graph = program.graphs.at(0);
  // The gradients with their noise.
  if (std::ranges::count(graph.tensors, kLotInput, &TensorInfo::name) > 0)
    planned_bytes += static_cast<int64_t>(stage.updated_bytes());
  size_t travelling = 0;
  for (const TensorInfo& tensor : graph.tensors) {
    if (tensor.role != Role::input) continue;
    // Data comes for whole orders ahead. The stage before can be only a little ahead.
    const bool is_from_stage = CutName::parse(tensor.name).has_value();
    const int times = graph.repeats(tensor.lane);
    travelling +=
        tensor.type.bytes() * (is_from_stage ? std::min(times, program.in_flight + 1) : kOrdersAhead * times);
  }
  for (const Output& output : graph.outputs) {
    const TensorInfo& tensor = graph.tensors[output.tensor];
    if (output.kind == OutputKind::send)
      travelling += tensor.type.bytes() * std::min(graph.repeats(tensor.lane), program.in_flight);
  }
  passing_bytes += static_cast<int64_t>(((graph_bytes(program) + travelling) * copies.count) +
                                        averaging_bytes(stage, copies)) +
                   (program.waiting_bytes * copies.count);
}

void Footprint::check(int64_t limit_bytes) const {
  if (limit_bytes <= 0 || total_bytes() <= limit_bytes) return;
  throw error(Code::limit, "its stages need {} beside the agent's own {}, but its memory is limited to {}",
              format_bytes(static_cast<double>(planned_bytes + passing_bytes)), format_bytes(kAgentBytes),
              format_bytes(static_cast<double>(limit_bytes)))
      .hint("use more micro-batches, a smaller batch or another cut");
}

}  // namespace baton
