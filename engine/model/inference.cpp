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
  for (const Transform& transform : transforms) {
    if (transform.field != field.name) continue;
    for (const Transform::Step& step : transform.steps) {
      const std::string name = fmt::format("{}/{}/{}{}", input, transform.name, step.type, operations.size());
      Names inputs = {operations.empty() ? input : operations.back().outputs[0]};
      for (const Tensor& operand : step.operands)
        inputs.push_back(operand.defined() ? model.add_constant(name + "/operand", operand) : "");
      operations.push_back(
          {step.type, inputs, {name}, step.attributes, fmt::format("the transform '{}'", transform.name)});
    }
  }
  return operations;
}

void declare(Model& model, const std::string& input, const Field& field, bool is_prepared) {
  DeclaredInput& declared =
      model.declared.try_emplace(input, DeclaredInput{field.values.dtype()}).first->second;
  if (is_prepared || field.pictures) declared.dtype = DType::f32;
  if (is_prepared || !declared.shape) {
    declared.shape = field.values.shape();
    declared.axis_names.resize(declared.shape->size());
  }
  declared.shape->at(0) = -1;
  if (declared.axis_names[0].empty()) declared.axis_names[0] = "batch";
}

/// Other runtimes lack Baton's operators for training, each of which hands one input on in evaluation.
void leave_training_out(Operation& operation) {
  operation.noise = 0;
  static const std::set<std::string> kForTraining = {kStopGradient, kTrack, kIfTraining, kAddNoise};
  if (!kForTraining.contains(operation.type)) return;
  operation.inputs = {operation.inputs.at(operation.type == kIfTraining ? 1 : 0)};
  operation.type = "Identity";
  operation.attributes = {};
}

}  // namespace

Ints channel_turn(const DeclaredInput& declared, const Shape& pictures) {
  if (!declared.shape || declared.shape->size() != 4 || pictures.size() != 4) return {};
  const auto fits = [&](const Ints& order) {
    return std::ranges::all_of(Ints{1, 2, 3}, [&](int64_t axis) {
      const int64_t wanted = declared.shape->at(axis);
      return wanted < 0 || wanted == pictures[order[axis]];
    });
  };
  if (fits({0, 1, 2, 3})) return {};
  constexpr int64_t kMostChannels = 4;
  if (pictures[1] <= kMostChannels && fits({0, 2, 3, 1})) return {0, 2, 3, 1};
  if (pictures[3] <= kMostChannels && fits({0, 3, 1, 2})) return {0, 3, 1, 2};
  return {};
}

std::map<std::string, TensorType> example_inputs(const Part& part, const Dataset& data) {
  std::map<std::string, TensorType> examples;
  for (const auto& [input, name] : part.input_fields) {
    const Field& field = *data.find(name);
    examples[input] = {field.pictures ? DType::f32 : field.values.dtype(), field.batch_type(1).shape};
  }
  return examples;
}

Model inference_model(const Part& part, const Dataset& data) {
  Model model = part.model;
  // Merging would turn quantised weights into floats.
  if (model.quantized_weights().empty()) merge_adapters(model);
  for (Operation& operation : model.operations) leave_training_out(operation);
  for (const std::string& input : model.inputs) {
    const Field& field = *data.find(part.input_fields.at(input));
    const std::vector<Operation> front = preparation(model, input, field, part.transforms);
    declare(model, input, field, !front.empty());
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
