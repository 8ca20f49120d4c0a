// What the engine knows about a primitive: its shape rule, cost and gradient rule. Back ends supply the
// kernels.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "baton/engine/graph/builder.h"

namespace baton {

struct Loop;

/// The types of a node's inputs, and its attributes.
struct Signature {
  std::vector<TensorType> inputs;
  const Attributes& attributes;

  const Shape& shape(size_t input) const { return inputs.at(input).shape; }
  /// Throws unless every input is float32.
  void require_floats() const;
};

/// What a gradient rule sees. Only a primitive's first output carries a gradient.
struct Backward {
  Values in;
  Values out;
  Value gradient;
  const Attributes& attributes;
  /// By input, for a rule that would build much for a gradient which is seldom needed.
  std::vector<bool> is_wanted;
};

struct Primitive {
  std::string_view name;
  size_t min_inputs;
  size_t max_inputs;
  /// Gives the output types, or throws an Error that names the shapes.
  std::vector<TensorType> (*infer)(const Signature&);
  /// Builds one gradient for each input; a missing or empty one is zero. It may keep a broadcast shape, and
  /// unread ones cost nothing because they are pruned. Null for primitives that only appear in a backward
  /// pass.
  Values (*gradient)(const Backward&) = nullptr;
  /// Operations for one run. Null means one for each element read or written.
  double (*cost)(const Signature&, const TensorType& output) = nullptr;
  /// Set for a loop, or a primitive that is made of others. It needs no kernel of its own. See loop.h.
  Loop (*loop)(const Signature&) = nullptr;
};

/// Throws for an unknown name.
const Primitive& find_primitive(std::string_view name);
const std::vector<Primitive>& all_primitives();

/// Whether it takes a random word for each element. They are counted sample by sample along the first axis.
inline bool draws_random_words(std::string_view primitive) {
  return primitive == "Dropout" || primitive == "AddNoise";
}

/// The gradient rule of a primitive that is flat almost everywhere.
inline Values no_gradient(const Backward& /*unused*/) { return {}; }

}  // namespace baton
