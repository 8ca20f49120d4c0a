#include "baton/orchestrator/planner/costs.h"

#include <algorithm>
#include "baton/engine/graph/accumulation.h"
#include "baton/engine/graph/bit_masks.h"
#include "baton/engine/graph/cut.h"
#include "baton/engine/graph/loop.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/graph/reschedule.h"
#include "baton/engine/optim/sparse_gradients.h"
#include "baton/orchestrator/experiment/replicated_stages.h"
#include "baton/orchestrator/planner/deployment.h"
#include "baton/protocol/contracts/tracing.h"

namespace baton {
namespace {

double bytes_of(const TensorInfo& tensor) { return static_cast<double>(tensor.type.bytes()); }

/// By node: whether the backward pass of an earlier position needs it.
std::vector<bool> awaited_nodes(const Graph& graph) {
  std::vector<bool> is_awaited(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& reader = graph.nodes[index];
    for (const TensorId id : reader.inputs) {
      const int producer = graph.tensors[id].producer;
      if (producer >= 0 && reader.pass == Pass::backward &&
          (is_awaited[index] || reader.position < graph.nodes[producer].position))
        is_awaited[producer] = true;
    }
  }
  return is_awaited;
}

Piece::Kernels& kernels_like(const Node& node, bool is_awaited, Piece& piece) {
  if (node.lane == kOncePerStep) return piece.once_kernels;
  if (node.pass == Pass::forward) return piece.forward_kernels;
  return is_awaited ? piece.backward_kernels : piece.deferred_kernels;
}

void add_work(const Graph& graph, const Catalog& catalog, Costs& costs) {
  const double lane_runs = static_cast<double>(graph.samples()) / static_cast<double>(graph.lanes[0].samples);
  std::set<std::string> fed;
  const std::vector<bool> is_awaited = awaited_nodes(graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    Piece& piece = costs.pieces[costs.piece_at(node.position)];
    piece.operations += operation_count(graph, node);
    // The first lane stands for all of them, scaled by `lane_runs`.
    if (node.lane > 0) continue;
    if (!only_renames(graph, node))
      kernels_like(node, is_awaited[index], piece)
          .emplace_back(catalog.index_of(graph, node), node.lane == 0 ? lane_runs : 1);
    double touched = 0;
    for (const std::vector<TensorId>* ids : {&node.inputs, &node.outputs}) {
      for (const TensorId id : *ids) {
        const TensorInfo& tensor = graph.tensors[id];
        if (tensor.lane == 0) touched += bytes_of(tensor);
        if (tensor.role == Role::input && fed.insert(tensor.name).second)
          piece.fed_bytes += bytes_of(tensor) * lane_runs;
      }
    }
    piece.working_bytes = std::max(piece.working_bytes, touched);
    piece.has_backward |= node.pass == Pass::backward;
  }
}

void add_kept_activations(const Graph& whole, Costs& costs) {
  const Graph graph = keep_activations_as_bf16(keep_masks_as_bits(recompute_cheap_activations(whole)));
  std::vector<bool> is_kept = kept_tensors(graph);
  for (const Node& node : graph.nodes) {
    for (const std::vector<TensorId>* ids : {&node.inputs, &node.outputs}) {
      for (const TensorId id : *ids) {
        if (is_kept[id])
          costs.pieces[costs.piece_at(node.position)].kept_bytes += bytes_of(graph.tensors[id]);
        is_kept[id] = false;  // Each tensor counts once.
      }
    }
  }
}

/// By parameter, on a CPU.
std::map<std::string, double> gradient_sizes(const Experiment& experiment, const Graph& dense) {
  const bool is_exchanged = experiment.clients && experiment.clients->exchange;
  const Graph graph = is_exchanged ? dense : make_gradients_sparse(dense);
  std::map<std::string, double> sizes;
  std::set<std::string> sparse;
  for (const Output& output : graph.outputs) {
    if (output.is_gradient()) sizes[output.name] += bytes_of(graph.tensors[output.tensor]);
    if (output.kind == OutputKind::rows) sparse.insert(output.name);
  }
  // Each lane has a sum of its own, and with groups of micro-batches a second.
  double copies = 0;
  for (const Lane& lane : graph.lanes) copies += accumulation_group(lane.micro_batches) > 1 ? 2 : 1;
  for (auto& [name, size] : sizes) size *= sparse.contains(name) ? 1 : copies;
  return sizes;
}

/// Counts the weights of all graphs, since evaluation may read weights that training does not.
void add_state(const Experiment& experiment, const Segment& segment, Costs& costs) {
  std::map<std::string, std::pair<const TensorInfo*, std::set<int>>> readers;
  for (const Graph& graph : segment.graphs) {
    for (const Node& node : graph.nodes) {
      const int piece = costs.piece_at(node.position);
      costs.pieces[piece].primitives.merge(needed_primitives(graph, node));
      // Embeddings, heads and products in integers read their weights a part at a time.
      const bool reads_parts = node.primitive->name == "Gather" || node.primitive->name.starts_with("Head") ||
                               node.attributes.flag(kInteger) || node.attributes.flag(kRowByRow);
      for (const TensorId id : node.inputs) {
        const TensorInfo& tensor = graph.tensors[id];
        double& largest = costs.pieces[piece].largest_frozen_bytes;
        if (tensor.role == Role::frozen && !reads_parts) largest = std::max(largest, bytes_of(tensor));
        if (is_state(tensor.role) || tensor.role == Role::cache)
          readers.try_emplace(tensor.name, &tensor, std::set<int>()).first->second.second.insert(piece);
      }
    }
  }
  const std::map<std::string, double> gradients = gradient_sizes(experiment, segment.graphs[0]);
  for (const auto& [name, entry] : readers) {
    const auto& [tensor, pieces] = entry;
    Piece& first = costs.pieces[*pieces.begin()];
    const auto stored_bytes = static_cast<double>(stored_type_of(experiment, *tensor).bytes());
    if (tensor->role == Role::frozen) {
      first.frozen_bytes += stored_bytes;
    } else if (tensor->role == Role::cache) {
      first.updated_bytes += bytes_of(*tensor);
    } else {
      first.updated_bytes += bytes_of(*tensor);
      first.gradient_bytes += gradients.contains(name) ? gradients.at(name) : bytes_of(*tensor);
    }
    if (tensor->role == Role::frozen && pieces.size() > 1)
      costs.shared.push_back({stored_bytes, {pieces.begin(), pieces.end()}});
    if (tensor->role != Role::parameter) continue;
    first.trained_values += static_cast<double>(tensor->type.elements());
    first.optimizer_bytes +=
        bytes_of(*tensor) * static_cast<double>(segment.phase->training.optimizers.of(name).slots().size());
  }
}

void add_crossings(const Graph& graph, const LinkCodecs& codecs, Costs& costs) {
  const auto packed = [&](bool backward) {
    return crossing_bytes(graph, costs.pieces.back().end, [&](const TensorInfo& tensor) {
      if ((tensor.ready >= Pass::backward) != backward) return 0.0;
      if (tensor.lane == kOncePerStep) return bytes_of(tensor);
      const Packing& codec = backward ? codecs.gradients : codecs.activations;
      return codec.bytes_of(tensor.type);
    });
  };
  const std::vector<double> forward = packed(false);
  const std::vector<double> backward = packed(true);
  const std::vector<double> plain = crossing_bytes(graph, costs.pieces.back().end, bytes_of);
  for (Piece& piece : std::span(costs.pieces).first(costs.pieces.size() - 1)) {
    piece.forward_bytes = forward[piece.end - 1];
    piece.backward_bytes = backward[piece.end - 1];
    piece.crossing_bytes = plain[piece.end - 1];
  }
}

/// Whatever reads a kept field, or anything from which one can be read back, is its owner's.
void hold_readers(const Experiment& experiment, const Segment& segment, const OwnedBlock& owned,
                  Costs& costs) {
  std::map<std::string, std::string> origins;
  for (const std::string& field : owned.kept_fields) origins[field] = field;
  for (const Graph& graph : segment.graphs) {
    const Names traced = trace_fields(graph, origins, Trace::invertible);
    for (const Node& node : graph.nodes) {
      const auto is_its = [&](TensorId id) {
        const Field* field = graph.tensors[id].role == Role::input
                                 ? experiment.objective.data.find(graph.tensors[id].name)
                                 : nullptr;
        // An owner that sends all its fields still needs a stage to feed from.
        const bool is_first = field != nullptr && field->owner == owned.holder && owned.kept_fields.empty() &&
                              std::ranges::count(costs.pieces, owned.holder, &Piece::holder) == 0;
        return !traced[id].empty() || is_first;
      };
      if (std::ranges::any_of(node.inputs, is_its))
        costs.pieces[costs.piece_at(node.position)].holder = owned.holder;
    }
  }
}

void add_holders(const Experiment& experiment, const Segment& segment, Costs& costs) {
  std::vector<Piece>& pieces = costs.pieces;
  for (const OwnedBlock& owned : experiment.owned) {
    hold_readers(experiment, segment, owned, costs);
    // All clients are alike, so the first stands for the group.
    if (experiment.clients) break;
  }
  if (experiment.clients && experiment.owned.empty()) pieces[0].holder = experiment.clients->group;
  // Noise hides something only if its owner adds it, with all that comes before.
  const std::vector<Operation>& operations = experiment.objective.model.operations;
  for (int position = 0; position < std::ssize(operations); ++position) {
    if (operations[position].noise == 0) continue;
    const auto last = pieces.rend() - costs.piece_at(position) - 1;
    const auto held =
        std::find_if(last, pieces.rend(), [](const Piece& piece) { return !piece.holder.empty(); });
    if (held == pieces.rend()) continue;
    for (auto piece = last; piece != held; ++piece) piece->holder = held->holder;
  }
  // A tail with one layer of weights would give the labels away, so their owner takes two such layers.
  if (pieces.back().holder.empty()) return;
  int weighted = 0;
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
    if (piece->holder.empty()) piece->holder = pieces.back().holder;
    if (piece->trained_values > 0) ++weighted;
    if (weighted == 2) break;
  }
}

}  // namespace

Costs::Costs(const Experiment& experiment, const Segment& segment, const Catalog& catalog)
    : samples(segment.graphs[0].samples()),
      micro_batches(segment.graphs[0].micro_batches()),
      is_async(segment.phase->training.is_async && !segment.fills_cache),
      updates_per_layer(segment.phase->training.updates_per_layer) {
  std::set<int> ends;
  for (const Layer& layer : experiment.objective.model.layers) ends.insert(layer.end);
  for (const PlacedStage& stage : experiment.placement) ends.insert(stage.end);
  ends.erase(0);
  for (const int end : ends) pieces.push_back({end});
  for (const Part& part : experiment.objective.parts) pieces[piece_at(part.end() - 1)].ends_part = true;
  add_work(segment.graphs[0], catalog, *this);
  add_kept_activations(segment.graphs[0], *this);
  add_state(experiment, segment, *this);
  add_crossings(segment.graphs[0], experiment.codecs, *this);
  add_holders(experiment, segment, *this);
  allows_replicas = plans_replicas(experiment);
  const std::vector<Operation>& operations = experiment.objective.model.operations;
  for (int position = 0; position < std::ssize(operations); ++position) {
    // Noise comes from the secret of one device.
    if (operations[position].noise > 0 && pieces[piece_at(position)].holder.empty()) allows_replicas = false;
  }
}

int Costs::frozen_pieces() const {
  const auto learns = [](const Piece& piece) { return piece.has_backward || piece.updated_bytes > 0; };
  return static_cast<int>(std::ranges::find_if(pieces, learns) - pieces.begin());
}

int Costs::piece_at(int position) const {
  return static_cast<int>(
      std::ranges::upper_bound(pieces.begin(), pieces.end() - 1, position, {}, &Piece::end) - pieces.begin());
}

}  // namespace baton
