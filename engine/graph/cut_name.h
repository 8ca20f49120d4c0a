// The name of a tensor that crosses a cut. It says what kind of tensor that is, which decides how it may be
// compressed and how it is reported. This is the only place that prints and parses such names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

struct CutName {
  enum class Kind : uint8_t {
    activation,  ///< "activation#ID": of the forward pass, for each micro-batch
    derived,     ///< "derived#ID": the same, but it depends on no weight, as with a mask
    error,       ///< "error#ID": an external error, the gradient of an activation
    weights,     ///< "weights#ID": computed from weights, once a step
    gradient,    ///< "gradient#ID": the gradient of a weight that stages share, once a step
    value,       ///< "NAME#value": a parameter or statistic that another stage owns
    norms,       ///< "norms#ID": a number for each sample, for clipping its gradient
    partial,     ///< "partial#PORTION.BUCKET": between replicas, a slice of one portion's sums
    total,  ///< "total#BUCKET.REPLICA": a slice of the whole sums. In a graph, "total#ID" is one such sum
  };

  Kind kind = Kind::activation;
  /// The state's name for Kind::value, and otherwise the tensor's id in the whole graph.
  std::string subject;

  std::string text() const;
  /// Nothing for any other name, such as that of a data field.
  static std::optional<CutName> parse(std::string_view text);

  bool operator==(const CutName&) const = default;
};

}  // namespace baton
