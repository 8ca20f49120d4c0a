// Finds where a step first went wrong, by running it again and looking at the result of each node.
#pragma once

#include <optional>
#include <tuple>
#include "baton/engine/graph/graph.h"

namespace baton {

/// Where a value that is not finite came from.
struct NonFinite {
  /// The data field or the weight that held it. Empty if a node made it.
  std::string tensor;
  /// That node's position, and its primitive.
  int position = 0;
  std::string primitive;
  /// It belongs to a loss term or a gradient, and not to the forward pass.
  bool is_backward = false;

  /// Whether it happens earlier in a step, so that it may be the other's cause.
  bool precedes(const NonFinite& other) const {
    const auto moment = [](const NonFinite& one) {
      return std::tuple{one.tensor.empty(), one.is_backward, one.is_backward ? -one.position : one.position};
    };
    return moment(*this) < moment(other);
  }
  bool operator==(const NonFinite&) const = default;
};

/// Makes `known` the earlier of the two.
inline void keep_earlier(std::optional<NonFinite>& known, const std::optional<NonFinite>& other) {
  if (other && (!known || other->precedes(*known))) known = other;
}

class NonFiniteTracer {
 public:
  explicit NonFiniteTracer(const Graph& graph) : graph_(graph) {}

  /// Takes a tensor that no node computes.
  void see_given(TensorId id, int micro_batch, const Tensor& value);
  /// Takes an output of a node that has just run.
  void see_computed(TensorId id, int micro_batch, const Tensor& value);
  /// Nothing if the tensor is finite, is infinite on purpose, or came to this stage already wrong.
  std::optional<NonFinite> origin_of(TensorId id, int micro_batch) const;

 private:
  struct Taint {
    /// An attention mask is minus infinity on purpose. A NaN never is.
    bool is_wrong = false;
    std::optional<NonFinite> origin;
  };
  using Key = std::pair<TensorId, int>;

  Key key_of(TensorId id, int micro_batch) const;

  const Graph& graph_;
  /// Of the tensors that are not finite.
  std::map<Key, Taint> taints_;
};

}  // namespace baton
