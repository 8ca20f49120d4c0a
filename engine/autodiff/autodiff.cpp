#include "baton/engine/autodiff/autodiff.h"

#include <algorithm>

#include <utility>
#include "baton/engine/autodiff/sample_clipping.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// The nodes that the seeds depend on, in an order that can be run. Their gradients are added up in its
/// reverse. Within an operator, the order in which they were built will not do for that, since each compiler
/// evaluates the two sides of `a * b + c * d` as it likes. So there it is that of a search from the seeds.
std::vector<int> settled_order(const Graph& graph, const std::vector<Seed>& seeds) {
  std::vector<int> order;
  std::vector<bool> is_seen(graph.nodes.size());
  std::vector<std::pair<int, size_t>> path;  // each node, and its next input
  const auto visit = [&](TensorId id) {
    const int node = graph.tensors[id].producer;
    if (node < 0 || is_seen[node]) return;
    is_seen[node] = true;
    path.emplace_back(node, 0);
  };
  for (const Seed& seed : seeds) {
    for (visit(seed.tensor.id()); !path.empty();) {
      const auto [node, input] = path.back();
      if (input < graph.nodes[node].inputs.size()) {
        ++path.back().second;
        visit(graph.nodes[node].inputs[input]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  std::vector<int> operators(graph.nodes.size());
  for (size_t node = 1; node < operators.size(); ++node)
    operators[node] =
        operators[node - 1] + (graph.nodes[node].position == graph.nodes[node - 1].position ? 0 : 1);
  std::ranges::stable_sort(order, {}, [&](int node) { return operators[node]; });
  return order;
}

class Differentiator {
 public:
  Differentiator(Builder& builder, const Values& inputs, const SampleClipping* clipping = nullptr)
      : builder_(builder),
        clipping_(clipping),
        graph_(builder.graph()),
        wanted_(graph_.tensors.size()),
        parts_(graph_.tensors.size()),
        lowest_position_(graph_.tensors.size()) {
    for (size_t id = 0; id < wanted_.size(); ++id) wanted_[id] = graph_.tensors[id].role == Role::parameter;
    for (const Value& input : inputs) wanted_[input.id()] = input.dtype() == DType::f32;
    for (const Node& node : graph_.nodes) {
      if (wanted_[node.outputs[0]]) continue;
      wanted_[node.outputs[0]] = graph_.type(node.outputs[0]).dtype == DType::f32 &&
                                 std::ranges::any_of(node.inputs, [&](TensorId id) { return wanted_[id]; });
    }
  }

  Values run(const std::vector<Seed>& seeds, const Values& inputs) {
    const std::vector<int> order = settled_order(graph_, seeds);
    for (const Seed& seed : seeds) {
      leave_lane();
      const int producer = seed.tensor.info().producer;
      builder_.cursor() = {seed.gradient.info().lane, Pass::backward,
                           producer < 0 ? builder_.cursor().position : graph_.nodes[producer].position};
      contribute(seed.tensor, seed.gradient);
    }
    if (clipping_ != nullptr) step_back_with_clipping(seeds, order);
    for (auto index = order.rbegin(); index != order.rend(); ++index) {
      const Node& node = graph_.nodes[*index];
      if (clipping_ == nullptr || node.lane == kOncePerStep) step_back(node);
    }
    leave_lane();

    for (size_t id = 0; id < parts_.size(); ++id) {
      if (graph_.tensors[id].role != Role::parameter || parts_[id].empty()) continue;
      builder_.output(OutputKind::gradient, graph_.tensors[id].name,
                      leaf_gradient(static_cast<TensorId>(id)));
    }
    Values gradients;
    for (const Value& input : inputs) gradients.push_back(leaf_gradient(input.id()));
    return gradients;
  }

 private:
  /// Through the lanes. A weight gets its share only once all of a sample's gradient is known.
  void step_back_with_clipping(const std::vector<Seed>& seeds, const std::vector<int>& order) {
    const SampleAxes axes(graph_, order, clipping_->refuse);
    for (const Seed& seed : seeds) {
      if (!axes.is_summed(seed.tensor.id()))
        throw clipping_->refuse(graph_.nodes.at(seed.tensor.info().producer),
                                "has a loss that is no sum over the samples");
    }
    for (auto index = order.rbegin(); index != order.rend(); ++index) {
      if (graph_.nodes[*index].lane != kOncePerStep) step_back(graph_.nodes[*index]);
    }
    for (const auto& [lane, uses] : uses_) {
      clip_samples(builder_, uses, axes, *clipping_, [&](const WeightUse& use, const Value& gradient) {
        contribute(use.weight(), gradient);
        leave_lane();
      });
    }
  }

  void step_back(const Node& node) {
    if (node.lane != builder_.cursor().lane || node.position != builder_.cursor().position) leave_lane();
    if (parts_[node.outputs[0]].empty()) return;
    if (node.primitive->gradient == nullptr) {
      throw error(Code::unsupported, "{} has no gradient", node.primitive->name);
    }
    builder_.cursor() = {node.lane, Pass::backward, node.position, precision_of(node.attributes)};
    Backward call{{}, {}, ops::add_all(parts_[node.outputs[0]]), node.attributes};
    for (const TensorId id : node.inputs) {
      call.in.emplace_back(builder_, id);
      call.is_wanted.push_back(wanted_[id]);
    }
    for (const TensorId id : node.outputs) call.out.emplace_back(builder_, id);
    const Values gradients = node.primitive->gradient(call);
    for (size_t i = 0; i < std::min(gradients.size(), call.in.size()); ++i) {
      if (!gradients[i]) continue;
      const bool is_weight = node.lane != kOncePerStep && call.in[i].info().lane == kOncePerStep;
      if (clipping_ != nullptr && is_weight && call.is_wanted[i]) {
        uses_[node.lane].push_back({.node = &node, .input = i, .call = call, .gradient = gradients[i]});
      } else {
        contribute(call.in[i], gradients[i]);
      }
    }
  }

  /// Each reader's share is reduced on the reader's side, and crosses a cut by itself.
  void contribute(const Value& tensor, const Value& gradient) {
    if (!wanted_[tensor.id()]) return;
    const Value part = ops::sum_to(gradient, tensor.shape());
    if (tensor.info().lane != kOncePerStep || builder_.cursor().lane == kOncePerStep)
      return add_part(tensor.id(), part);
    Value& sum = in_lane_[tensor.id()];
    sum = sum ? sum + part : part;
  }

  /// One operator may read a weight several times. It accumulates only their sum.
  void leave_lane() {
    for (const auto& [id, sum] : std::exchange(in_lane_, {})) add_part(id, ops::accumulate(sum));
  }

  void add_part(TensorId id, const Value& part) {
    const int position = builder_.cursor().position;
    lowest_position_[id] = parts_[id].empty() ? position : std::min(lowest_position_[id], position);
    parts_[id].push_back(part);
  }

  Value leaf_gradient(TensorId id) {
    builder_.cursor() = {graph_.tensors[id].lane, Pass::backward, lowest_position_[id]};
    return ops::add_all(parts_[id]);
  }

  Builder& builder_;
  const SampleClipping* clipping_;
  const Graph& graph_;
  std::vector<bool> wanted_;
  std::vector<Values> parts_;
  std::vector<int> lowest_position_;
  /// The current operator's shares for tensors that exist once a step.
  std::map<TensorId, Value> in_lane_;
  /// With clipping, by lane.
  std::map<int, std::vector<WeightUse>> uses_;
};

}  // namespace

Values differentiate(Builder& builder, const std::vector<Seed>& seeds, const Values& inputs) {
  return Differentiator(builder, inputs).run(seeds, inputs);
}

void differentiate(Builder& builder, const std::vector<Seed>& seeds, const SampleClipping& clipping) {
  Differentiator(builder, {}, &clipping).run(seeds, {});
}

Dependence dependence_of(const Value& tensor) {
  const Graph& graph = tensor.builder().graph();
  std::vector<Dependence> found;
  for (const TensorInfo& info : graph.tensors)
    found.push_back(info.role == Role::parameter ? Dependence::differentiable : Dependence::none);
  for (const Node& node : graph.nodes) {
    Dependence most = Dependence::none;
    for (const TensorId id : node.inputs) most = std::max(most, found[id]);
    for (const TensorId id : node.outputs) found[id] = std::min(most, Dependence::flat);
    const auto rule = node.primitive->gradient;
    if (rule != nullptr && rule != no_gradient && graph.type(node.outputs[0]).dtype == DType::f32)
      found[node.outputs[0]] = most;
  }
  return found[tensor.id()];
}

}  // namespace baton
