#include "baton/engine/model/inference.h"

#include <algorithm>
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

/// The operations that lead from `input` to what the model reads, which is the last one's output.
std::vector<Operation> preparation(Model& model, const std::string& input, const Field& field,
                                   const Transforms& transforms) {
  std::vector<Operation> operations;
  const auto add = [&](const std::string& type, const std::vector<float>& values) {
    const std::string name = fmt::format("{}/normalize/{}{}", input, type, operations.size());
    const std::string operand =
        model.add_constant(name + "/operand", channel_values(values, field.values.shape().size()));
    operations.push_back({type,
                          {operations.empty() ? input : operations.back().outputs[0], operand},
                          {name},
                          {},
                          "the transform 'normalize'"});
  };
  for (const Normalize& transform : transforms) {
    if (transform.field != field.name) continue;
    add("Sub", transform.mean);
    add("Div", transform.deviation);
  }
  return operations;
}

void declare(Model& model, const std::string& input, const Field& field, bool as_floats) {
  DeclaredInput& declared =
      model.declared.try_emplace(input, DeclaredInput{field.values.dtype()}).first->second;
  if (as_floats) declared.dtype = DType::f32;
  if (!declared.shape) {
    declared.shape = field.values.shape();
    declared.axis_names.resize(declared.shape->size());
  }
  declared.shape->at(0) = -1;
  if (declared.axis_names[0].empty()) declared.axis_names[0] = "batch";
}

}  // namespace

Model inference_model(const Objective& objective) {
  Model model = objective.model;
  merge_adapters(model);
  for (const std::string& input : model.inputs) {
    const Field& field = *objective.data.find(objective.input_fields.at(input));
    const std::vector<Operation> front = preparation(model, input, field, objective.transforms);
    declare(model, input, field, field.pictures || !front.empty());
    if (front.empty()) continue;
    for (Operation& operation : model.operations)
      std::ranges::replace(operation.inputs, input, front.back().outputs[0]);
    model.operations.insert(model.operations.begin(), front.begin(), front.end());
  }
  if (const Operation* last = model.producer_of(model.outputs[0]); last != nullptr && last->name.empty()) {
    std::string name = "output";
    while (model.locate(name) || model.weights.contains(name) || model.declared.contains(name)) name += "_";
    model.operations.push_back({"Identity", {model.outputs[0]}, {name}, {}, "the output"});
    model.outputs[0] = name;
  }
  model.layers.clear();
  model.inner_layers.clear();
  return model;
}

}  // namespace baton
