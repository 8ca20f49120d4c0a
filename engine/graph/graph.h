// The static graph of one step: primitives over tensors with concrete shapes, in an order that can be run.
//
// A step has one or two lanes, one for each micro-batch size. A node in a lane runs once for each of that
// lane's micro-batches; any other node runs once a step. `Accumulate` and `Collect` are the only ways from a
// lane back to the step.
#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "baton/engine/base/attributes.h"
#include "baton/engine/base/tensor.h"

namespace baton {

struct Primitive;

using TensorId = int;
inline constexpr int kOncePerStep = -1;

struct Lane {
  int64_t samples = 1;  ///< in each micro-batch
  int micro_batches = 1;

  bool operator==(const Lane&) const = default;
};

/// Splits a batch as evenly as it goes, larger micro-batches first, and leaves out empty ones.
std::vector<Lane> split_batch(int64_t samples, int64_t micro_batches);

enum class Role : uint8_t {
  computed,
  input,      ///< given by name: data, or a tensor from another stage
  constant,   ///< its value is part of the graph
  parameter,  ///< state that the optimizer changes
  statistic,  ///< state that `update` replaces, such as a running mean
  frozen,     ///< state that never changes
  cache,      ///< a stage's own, from one step to the next. It starts as zeros, and is never stored or sent
};

constexpr bool is_state(Role role) { return role >= Role::parameter && role <= Role::frozen; }

/// The parts of a step, in order. `prepare` and `finish` run once; the others for each micro-batch.
/// `deferred` is the rest of a backward pass, for which no other stage waits.
enum class Pass : uint8_t { prepare, forward, backward, deferred, finish };

constexpr bool is_per_micro_batch(Pass pass) { return pass != Pass::prepare && pass != Pass::finish; }

struct TensorInfo {
  std::string name;
  TensorType type;
  Role role = Role::computed;
  int lane = kOncePerStep;
  Pass ready = Pass::prepare;  ///< the first pass that may read it
  int producer = -1;           ///< index of the node, for a computed tensor
  Tensor value;                ///< for a constant
};

struct Node {
  const Primitive* primitive = nullptr;
  Attributes attributes;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  int lane = kOncePerStep;
  Pass pass = Pass::prepare;
  /// The position of the model's operator that this node computes or differentiates. Cuts fall between
  /// positions.
  int position = 0;
};

enum class OutputKind : uint8_t {
  result,     ///< for the caller
  metric,     ///< a scalar, summed over the step
  gradient,   ///< of the parameter `name`
  statistic,  ///< the next value of the statistic `name`
  send,       ///< an input of stage `stage`
  partial,    ///< of a replicated stage: a sum over the current group of micro-batches. See shared_sums.h
  rows,       ///< of the parameter `name`, if its gradient has only these. Only within a Stage
};

struct Output {
  OutputKind kind = OutputKind::result;
  std::string name;
  TensorId tensor = 0;
  int stage = 0;
  /// For a partial sum: those of one bucket leave together.
  int bucket = 0;

  bool is_gradient() const { return kind == OutputKind::gradient || kind == OutputKind::rows; }
  bool updates_state() const { return is_gradient() || kind == OutputKind::statistic; }
};

struct Graph {
  std::vector<Lane> lanes;
  // Deques, so that references stay valid while a builder appends.
  std::deque<TensorInfo> tensors;
  std::deque<Node> nodes;
  std::vector<Output> outputs;

  TensorId add_tensor(TensorInfo tensor);
  /// Checks the node, appends it and adds its outputs, with types from the primitive's shape rule.
  const Node& add_node(Node node);

  const TensorType& type(TensorId id) const { return tensors.at(id).type; }
  std::vector<TensorType> types(const std::vector<TensorId>& ids) const;
  int micro_batches() const;
  int64_t samples() const;
  /// How often something in `lane` happens in a step.
  int repeats(int lane) const { return lane == kOncePerStep ? 1 : lanes.at(lane).micro_batches; }
};

/// Where a micro-batch lies in its step.
struct MicroBatch {
  int lane = kOncePerStep;
  int index_in_lane = 0;
  int64_t first_sample = 0;
  int64_t samples = 0;
  /// How many of its lane have run on this device before it. For a replica that is not `index_in_lane`.
  int turn = 0;
};
MicroBatch locate_micro_batch(const std::vector<Lane>& lanes, int micro_batch);

/// The names of the state that the graph reads or updates.
std::set<std::string> state_names(const Graph& graph);

/// The graph without the nodes and tensors that no output needs.
Graph prune(const Graph& graph);

/// Whether the node runs for each micro-batch, and its output is the whole step's.
bool leaves_lane(const Node& node);

/// Whether the output is the memory of the input under another name, so that the node needs no kernel.
bool only_renames(const Graph& graph, const Node& node);

/// The tensor whose memory this one has under another name, or else itself.
TensorId before_renaming(const Graph& graph, TensorId id);

/// Arithmetic operations that `node` costs in one step.
double operation_count(const Graph& graph, const Node& node);

}  // namespace baton
