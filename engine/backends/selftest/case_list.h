// Collects cases, and draws the values that they run on.
#pragma once

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/backends/selftest/operator_cases.h"
#include "baton/engine/base/random.h"
#include "baton/engine/graph/primitive.h"

namespace baton {

using Tensors = std::vector<Tensor>;

class CaseList {
 public:
  Tensor floats(const Shape& shape, double low = -1, double high = 1) {
    const RandomStream stream(draws_++, "operator cases");
    Tensor values({DType::f32, shape});
    for (int64_t i = 0; i < values.elements(); ++i)
      values.values<float>()[i] = static_cast<float>(low + ((high - low) * stream.uniform(i)));
    return values;
  }
  /// From `low` up to `high`, as any type. They have ties.
  Tensor whole(const Shape& shape, int64_t low, int64_t high, DType dtype = DType::i64) {
    Tensor values = floats(shape, 0, static_cast<double>(high - low)).cast(DType::i64);
    for (int64_t& value : values.values<int64_t>()) value += low;
    return values.cast(dtype);
  }

  /// With the gradients of all its float inputs.
  void add(std::string_view primitive, const Tensors& tensors, const Attributes& attributes = {}) {
    add(tensors, find_primitive(primitive).gradient != nullptr,
        [&](const Values& in) { return in[0].builder().add(primitive, in, attributes)[0]; });
  }

  void add(const Tensors& tensors, bool has_gradients, const std::function<Value(const Values&)>& compute) {
    Builder builder;
    TensorMap inputs;
    const auto input = [&](const Tensor& tensor) {
      const std::string name = std::to_string(inputs.size());
      inputs[name] = tensor;
      return builder.input(name, tensor.type());
    };
    Values given;
    for (const Tensor& tensor : tensors) given.push_back(input(tensor));
    const Value result = compute(given);
    std::vector<TensorId> results = builder.graph().nodes.at(result.info().producer).outputs;
    if (result.dtype() == DType::f32 && has_gradients) {
      for (const Value& gradient : differentiate(builder, {{result, input(floats(result.shape()))}}, given)) {
        if (gradient) results.push_back(gradient.id());
      }
    }
    all.push_back({builder.graph(), std::move(inputs), results});
  }

  std::vector<OperatorCase> all;

 private:
  uint64_t draws_ = 0;
};

}  // namespace baton
