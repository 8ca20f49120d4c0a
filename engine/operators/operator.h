// ONNX's operators, each a function that builds primitives. Their gradients come from the primitives'.
#pragma once

#include <string_view>
#include <vector>

#include "baton/engine/base/spelling.h"
#include "baton/engine/ops/ops.h"

namespace baton {

struct OperatorCall {
  Builder& builder;
  const Values& inputs;
  const Attributes& attributes;
  const Names& outputs;
  int opset;
  bool training;

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
  /// Throws if the input was left out.
  const Value& operator[](size_t input) const;
  /// The value of an input that decides a shape or a mode. Throws if it depends on data or weights.
  const Tensor& constant(size_t input) const;
  double number(size_t input, double fallback) const;
};

struct Operator {
  std::string_view name;
  Values (*rule)(const OperatorCall&);
};

/// Null if it is not supported.
const Operator* find_operator(std::string_view name);

// The families.
std::vector<Operator> math_operators();
std::vector<Operator> shape_operators();
std::vector<Operator> window_operators();
std::vector<Operator> normalization_operators();

/// Reshapes a vector with one value for each channel so that it broadcasts along axis 1 of `x`.
Value along_channels(const Value& vector, const Value& x);

}  // namespace baton
