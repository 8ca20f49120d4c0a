// A primitive that repeats a small graph, its body, along the first axis of some of its inputs. The graph of
// a step then has one node for it, however long that axis is. Any back end can run one with the kernels that
// it has. A fused primitive's expansion into plain ones is a loop of one turn.
#pragma once

#include <functional>

#include "baton/engine/graph/primitive.h"

namespace baton {

struct Loop {
  /// What one turn of the loop sees of an input of the node.
  enum class Access : uint8_t {
    whole,
    turn,     ///< its own entry along the first axis
    carried,  ///< the input in the first turn, and after that the last output of the turn before
  };
  struct Input {
    size_t index = 0;  ///< among the node's
    Access access = Access::whole;
    TensorId tensor = 0;  ///< in the body
  };

  /// It has an output for each of the node's. The last is the carried value, of which the node gives the
  /// final one. The others are stacked along a new first axis.
  Graph body;
  /// Those that the body reads.
  std::vector<Input> inputs;
  int64_t turns = 0;
  /// The first turn takes the last entry.
  bool is_reversed = false;

  std::vector<TensorType> output_types() const;
  double operation_count() const;
};

class LoopBuilder {
 public:
  LoopBuilder(const Signature& node, bool is_reversed);

  /// The first input that is taken by turns gives their number. Throws if another has a different length.
  Value input(size_t index, Loop::Access access);
  Loop finish(const Values& stacked, const Value& carried);

 private:
  std::vector<TensorType> types_;
  std::vector<Loop::Access> accesses_;
  Builder builder_;
  Loop loop_;
  Precision precision_;
};

/// A primitive whose shape rule and cost follow from its loop.
template <Loop (*MakeLoop)(const Signature&)>
Primitive loop_primitive(std::string_view name, size_t min_inputs, size_t max_inputs,
                         Values (*gradient)(const Backward&) = nullptr) {
  return {.name = name,
          .min_inputs = min_inputs,
          .max_inputs = max_inputs,
          .infer = [](const Signature& node) { return MakeLoop(node).output_types(); },
          .gradient = gradient,
          .cost = [](const Signature& node,
                     const TensorType& /*output*/) { return MakeLoop(node).operation_count(); },
          .loop = MakeLoop};
}

using Expansion = std::function<Values(const Values& inputs, const Attributes& attributes)>;

/// A loop of one turn, whose body gives the node's outputs.
Loop expanded(const Signature& node, const Expansion& expand);

/// The same, for Primitive::loop.
template <Values (*Expand)(const Values&, const Attributes&)>
Loop expansion(const Signature& node) {
  return expanded(node, Expand);
}

/// The primitive's own loop. A product in bf16, which has none, gets one that rounds the factors and
/// multiplies in float32.
Loop loop_of(const Primitive& primitive, const Signature& node);

/// The primitives whose kernels a node needs: its own, and for a loop those of its body.
std::set<std::string> needed_primitives(const Graph& graph, const Node& node);

}  // namespace baton
