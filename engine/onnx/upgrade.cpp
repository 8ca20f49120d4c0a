#include <algorithm>
#include "baton/engine/base/overloaded.h"
#include "baton/engine/onnx/passes.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

/// An attribute that a later opset takes as an input. "Reduce" stands for all the reductions.
struct MovedAttribute {
  std::string_view type;
  const char* attribute;
  size_t input;
};

constexpr std::array<MovedAttribute, 16> kMoved = {{
    {"Squeeze", "axes", 1},
    {"Unsqueeze", "axes", 1},
    {"Split", "split", 1},
    {"Reduce", "axes", 1},
    {"Slice", "starts", 1},
    {"Slice", "ends", 2},
    {"Slice", "axes", 3},
    {"Pad", "pads", 1},
    {"Pad", "paddings", 1},
    {"Pad", "value", 2},
    {"Clip", "min", 1},
    {"Clip", "max", 2},
    {"TopK", "k", 1},
    {"Dropout", "ratio", 1},
    {"Reshape", "shape", 1},
    {"Upsample", "scales", 1},
}};

Tensor as_tensor(const Attribute& attribute) {
  return std::visit(
      Overloaded{
          [](int64_t value) { return Tensor::integers({1}, {value}); },
          [](float value) { return Tensor::floats({}, {value}); },
          [](const Ints& values) { return Tensor::integers({std::ssize(values)}, values); },
          [](const std::vector<float>& values) { return Tensor::floats({std::ssize(values)}, values); },
          [](const auto&) -> Tensor { throw error(Code::value, "an attribute has the wrong type"); }},
      attribute);
}

class Upgrader {
 public:
  explicit Upgrader(Model& model) : model_(model) {}

  void run() {
    for (Operation& operation : std::exchange(model_.operations, {})) {
      try {
        upgrade(operation);
      } catch (const Error& failure) {
        throw failure.within(operation.label);
      }
      model_.operations.push_back(std::move(operation));
    }
    model_.opset = std::max(model_.opset, kLayerOpset);
  }

 private:
  void upgrade(Operation& operation) {
    const std::string type = operation.type;
    refuse_old_meanings(operation);
    move_attributes(operation);
    for (const char* name :
         {"broadcast", "consumed_inputs", "is_test", "output_sequence", "spatial", "training_mode", "seed"})
      operation.attributes.erase(name);
    if (type == "Scatter") operation.type = "ScatterElements";
    if (type == "Concat" && !operation.attributes.has("axis")) operation.attributes.set("axis", int64_t{1});
    if (type == "Split" && (operation.inputs.size() < 2 || operation.inputs[1].empty()))
      operation.attributes.set("num_outputs", std::ssize(operation.outputs));
    if (type == "Dropout" && operation.inputs.size() > 2) operation.inputs.resize(2);
    if (type == "Upsample" || (type == "Resize" && model_.opset < 11)) upgrade_resize(operation);
    if ((type == "Softmax" || type == "LogSoftmax" || type == "Hardmax") && model_.opset < 13)
      upgrade_softmax(operation);
    if (type == "SplitToSequence" && !operation.inputs.empty()) sequences_[operation.outputs[0]] = operation;
    if (type == "SequenceAt" && operation.inputs.size() == 2 && sequences_.contains(operation.inputs[0]))
      slice_sequence(operation);
  }

  void refuse_old_meanings(const Operation& operation) const {
    const Attributes& attributes = operation.attributes;
    const bool old = model_.opset < 7 &&
                     (operation.type == "PRelu" || (attributes.flag("broadcast") && attributes.has("axis")));
    if (old || !attributes.flag("spatial", true)) {
      throw error(Code::unsupported, "this form of {}, from opset {}, is not supported", operation.type,
                  model_.opset)
          .hint("export the model with opset 11 or later");
    }
    if (operation.type == "Dropout" && operation.inputs.size() > 2 &&
        model_.declared.contains(operation.inputs[2])) {
      throw error(Code::unsupported,
                  "Dropout follows Baton's own mode, and cannot take it from the input '{}'",
                  operation.inputs[2]);
    }
  }

  void move_attributes(Operation& operation) {
    for (const MovedAttribute& moved : kMoved) {
      const bool applies =
          moved.type == "Reduce" ? operation.type.starts_with(moved.type) : operation.type == moved.type;
      if (!applies || !operation.attributes.has(moved.attribute)) continue;
      operation.inputs.resize(std::max(operation.inputs.size(), moved.input + 1));
      operation.inputs[moved.input] =
          constant(operation, as_tensor(operation.attributes.all().at(moved.attribute)));
      operation.attributes.erase(moved.attribute);
    }
  }

  static void upgrade_resize(Operation& operation) {
    operation.type = "Resize";
    operation.inputs.resize(2);
    operation.inputs.insert(operation.inputs.begin() + 1, "");
    operation.attributes.set("coordinate_transformation_mode", "asymmetric");
    operation.attributes.set("nearest_mode", "floor");
  }

  /// It used to work on all the axes from `axis` on, as one.
  void upgrade_softmax(Operation& operation) {
    const int64_t axis = operation.attributes.integer("axis", 1);
    if (axis == -1 || operation.inputs.empty()) return;
    const std::string x = operation.inputs[0];
    const std::string rows =
        add(operation, operation.type, {add(operation, "Flatten", {x}, {{"axis", axis}})});
    become(operation, "Reshape", {rows, add(operation, "Shape", {x})});
  }

  /// PyTorch writes split, chunk and unbind as a sequence, from which each part is then taken.
  void slice_sequence(Operation& operation) {
    const Operation& split = sequences_.at(operation.inputs[0]);
    const auto position = model_.weights.find(operation.inputs[1]);
    if (position == model_.weights.end() || position->second.value.elements() != 1) return;
    const auto index = convert_element<int64_t>(position->second.value.at(0));
    if (index < 0 || index > INT32_MAX) return;
    const int64_t axis = split.attributes.integer("axis", 0);
    const auto integer = [&](int64_t value) { return constant(operation, Tensor::integers({1}, {value})); };
    const std::string sizes = split.inputs.size() > 1 ? split.inputs[1] : "";
    if (sizes.empty() && !split.attributes.flag("keepdims", true)) {
      return become(operation, "Gather",
                    {split.inputs[0], constant(operation, Tensor::integers({}, {index}))}, {{"axis", axis}});
    }
    std::string start;
    std::string size;
    if (const auto listed = model_.weights.find(sizes);
        listed != model_.weights.end() && listed->second.value.elements() > 1) {
      size = add(operation, "Gather", {sizes, integer(index)});
      start = add(operation, "ReduceSum", {add(operation, "Slice", {sizes, integer(0), integer(index)})});
    } else {
      size = sizes.empty() ? integer(1) : add(operation, "Reshape", {sizes, integer(1)});
      start = add(operation, "Mul", {size, integer(index)});
    }
    become(operation, "Slice", {split.inputs[0], start, add(operation, "Add", {start, size}), integer(axis)});
  }

  std::string constant(const Operation& owner, Tensor value) {
    return model_.add_constant(owner.outputs[0] + "/constant", std::move(value));
  }

  /// Puts an operation before `owner`, and returns its output.
  std::string add(const Operation& owner, const std::string& type, Names inputs, Attributes attributes = {}) {
    std::string name = fmt::format("{}/{}{}", owner.outputs[0], type, model_.operations.size());
    model_.operations.push_back(
        {type, std::move(inputs), {name}, std::move(attributes), owner.label, owner.where, name});
    return name;
  }

  static void become(Operation& operation, const std::string& type, Names inputs,
                     Attributes attributes = {}) {
    operation.type = type;
    operation.inputs = std::move(inputs);
    operation.attributes = std::move(attributes);
  }

  Model& model_;
  std::map<std::string, Operation> sequences_;
};

}  // namespace

void upgrade_operations(Model& model) { Upgrader(model).run(); }

}  // namespace baton
