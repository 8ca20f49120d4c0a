// ONNX's operators, each a function that builds primitives. Their gradients come from the primitives'. They
// have the forms of opset 20 and later; the importer rewrites older ones.
#pragma once

#include <string_view>
#include <vector>

#include "baton/engine/base/spelling.h"
#include "baton/engine/primitives/ops.h"

namespace baton {

struct OperatorCall {
  std::string_view type;
  Builder& builder;
  const Values& inputs;
  const Attributes& attributes;
  const Names& outputs;
  bool training;

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
  /// Throws if the input was left out.
  const Value& operator[](size_t input) const;
  /// The value of an input that decides a shape or a mode. Throws if it depends on data or weights.
  const Tensor& constant(size_t input) const;
  double number(size_t input, double fallback) const;
  /// A constant input's whole numbers.
  Ints integers(size_t input) const;
  Ints integers(size_t input, const Ints& fallback) const { return has(input) ? integers(input) : fallback; }
  /// A text attribute that must be one of `choices`. The first is the default.
  std::string choice(std::string_view attribute, const Names& choices) const;
};

struct Operator {
  std::string_view name;
  Values (*rule)(const OperatorCall&);
  /// The inputs that decide a shape or a mode, and so must be known before the run.
  std::vector<size_t> structural;
  /// For the manual: what it does not support.
  std::string_view limits;
};

/// Makes a rule of a function that gives one output.
template <Value (*Rule)(const OperatorCall&)>
Values single(const OperatorCall& call) {
  return {Rule(call)};
}

/// In the order of their names.
const std::vector<Operator>& all_operators();
/// Those that ONNX lacks.
const std::vector<Operator>& own_operators();
inline constexpr const char* kCausalAttention = "baton.CausalAttention";
inline constexpr const char* kPositions = "baton.Positions";
inline constexpr const char* kSwiGlu = "baton.SwiGlu";
inline constexpr const char* kStopGradient = "baton.StopGradient";
inline constexpr const char* kIfTraining = "baton.IfTraining";
inline constexpr const char* kAddNoise = "baton.AddNoise";
inline constexpr const char* kTrack = "baton.Track";
/// Among both. Null if it is not supported.
const Operator* find_operator(std::string_view name);

/// False for an input of which an operator reads only the shape or the element type.
bool reads_values(std::string_view type, size_t input);

// The families.
std::vector<Operator> math_operators();
std::vector<Operator> activation_operators();
std::vector<Operator> logic_operators();
std::vector<Operator> product_operators();
std::vector<Operator> shape_operators();
std::vector<Operator> generator_operators();
std::vector<Operator> indexing_operators();
std::vector<Operator> reduction_operators();
std::vector<Operator> window_operators();
std::vector<Operator> resize_operators();
std::vector<Operator> normalization_operators();
std::vector<Operator> recurrent_operators();
std::vector<Operator> attention_operators();
std::vector<Operator> loss_operators();
std::vector<Operator> decoder_operators();
std::vector<Operator> training_operators();

/// ONNX's number for an element type, and back. Throws for one that the engine does not compute with.
int64_t onnx_type(DType dtype);
DType from_onnx_type(int64_t code);

/// Bytes and booleans as int64, which has arithmetic; other types unchanged.
Value widened(const Value& x);

/// The activation with this operator's name, for operators that take one as an attribute.
Value activate(const std::string& name, const Value& x);

/// Reshapes a vector with one value for each channel so that it broadcasts along axis 1 of `x`.
Value along_channels(const Value& vector, const Value& x);

}  // namespace baton
