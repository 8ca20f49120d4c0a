#include "baton/engine/model/model.h"

#include <algorithm>

namespace baton {

const Layer* Model::find_layer(std::string_view name) const {
  const auto found = std::ranges::find(layers, name, &Layer::name);
  return found == layers.end() ? nullptr : &*found;
}

const Operation* Model::producer_of(std::string_view tensor) const {
  const auto found = std::ranges::find_if(operations, [&](const Operation& operation) {
    return std::ranges::count(operation.outputs, tensor) > 0;
  });
  return found == operations.end() ? nullptr : &*found;
}

TensorMap Model::state() const {
  TensorMap tensors;
  for (const auto& [name, weight] : weights) {
    if (is_state(weight.role)) tensors[name] = weight.value;
  }
  return tensors;
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const auto& [name, weight] : weights)
    count += weight.role == Role::parameter ? weight.value.elements() : 0;
  return count;
}

Names assign_weights(Model& model, const TensorMap& values) {
  Names unused;
  for (const auto& [name, value] : values) {
    // PyTorch's batch normalisation stores a counter that only its cumulative average reads.
    if (!model.weights.contains(name) && !name.ends_with("num_batches_tracked")) unused.push_back(name);
  }
  const TensorMap state = model.state();
  for (const auto& [name, old] : state) {
    const auto found = values.find(name);
    if (found == values.end()) {
      throw error(Code::data, "tensor '{}', of shape {}, is missing", name, to_string(old.shape()))
          .hint(unused.empty() ? "a weights file must hold every parameter and statistic of the model"
                               : "the file has tensors that the model lacks: " + quoted_list(unused, 8));
    }
    if (found->second.type() != old.type()) {
      throw error(Code::shape, "tensor '{}' is {}, but the model needs {}", name,
                  to_string(found->second.type()), to_string(old.type()));
    }
  }
  for (const auto& entry : state) model.weights.at(entry.first).value = values.at(entry.first);
  return unused;
}

}  // namespace baton
