#include "baton/engine/model/sample_mixing.h"

#include <algorithm>
#include "baton/engine/model/lowering.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

/// The types of a model's tensors at one batch size.
class BatchTypes {
 public:
  BatchTypes(const Model& model, const std::map<std::string, TensorType>& inputs, int64_t samples)
      : builder_({{samples, 1}}), lowering_(builder_, model, Mode::evaluation) {
    for (auto [name, type] : inputs) {
      type.shape.at(0) = samples;
      lowering_.bind(name, builder_.input(name, type));
    }
    lowering_.run();
  }

  TensorType of(const std::string& tensor) { return lowering_.value(tensor).type(); }

 private:
  Builder builder_;
  Lowering lowering_;
};

/// The axis of its first input along which an operation goes while keeping that axis, if there is one.
std::optional<int64_t> axis_gone_along(const Operation& operation) {
  const std::string& type = operation.type;
  if (type == "Softmax" || type == "LogSoftmax" || type == "LpNormalization")
    return operation.attributes.integer("axis", -1);
  if (type == "LSTM" || type == "GRU" || type == "RNN") return operation.attributes.integer("layout", 0);
  if (type == "MeanVarianceNormalization") return operation.attributes.ints("axes", {0}).at(0);
  return std::nullopt;
}

}  // namespace

// A tensor has one batch axis if it grows with the batch. One that is computed from samples and does not grow
// has summed over them or picked among them, and one that grows faster has paired them.
const Operation* find_sample_mixing(const Model& model, const std::map<std::string, TensorType>& inputs) {
  constexpr int64_t kFew = 2;
  constexpr int64_t kMore = 3;
  BatchTypes few(model, inputs, kFew);
  BatchTypes more(model, inputs, kMore);
  std::set<std::string> from_samples(model.inputs.begin(), model.inputs.end());
  for (const Operation& operation : model.operations) {
    bool reads_samples = false;
    for (size_t input = 0; input < operation.inputs.size(); ++input)
      reads_samples |= from_samples.contains(operation.inputs[input]) && reads_values(operation.type, input);
    if (!reads_samples) continue;
    std::optional<int64_t> axis = axis_gone_along(operation);
    if (operation.type == "CumSum" && model.weights.contains(operation.inputs.at(1)))
      axis = static_cast<int64_t>(model.weights.at(operation.inputs[1]).value.at(0));
    if (axis) {
      const Shape small = few.of(operation.inputs[0]).shape;
      const int64_t place = *axis < 0 ? *axis + std::ssize(small) : *axis;
      if (small.at(place) != more.of(operation.inputs[0]).shape.at(place)) return &operation;
    }
    for (const std::string& output : operation.outputs) {
      if (output.empty()) continue;
      // Exports also ask such things as whether any sample has padding, which changes no result.
      const bool grows_with_batch = few.of(output).elements() * kMore == more.of(output).elements() * kFew;
      if (grows_with_batch) from_samples.insert(output);
      if (!grows_with_batch && few.of(output).dtype == DType::f32) return &operation;
    }
  }
  return nullptr;
}

}  // namespace baton
