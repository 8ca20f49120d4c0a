#include "baton/engine/model/lowering.h"

#include <algorithm>
#include "baton/engine/model/patterns.h"
#include "baton/engine/model/unread_rows.h"
#include "baton/engine/operators/operator.h"
#include "baton/engine/primitives/ops.h"

namespace baton {

void Lowering::bind(const std::string& name, const Value& value) {
  const auto found = model_.declared.find(name);
  if (found == model_.declared.end()) {
    values_[name] = value;
    return;
  }
  const DeclaredInput& declared = found->second;
  const auto fits = [](int64_t wanted, int64_t given) { return wanted < 0 || wanted == given; };
  if (declared.shape && !std::ranges::equal(*declared.shape, value.shape(), fits)) {
    throw error(Code::shape, "the input '{}' takes {}, but gets {}", name, declared.text(),
                to_string(value.type()));
  }
  values_[name] = ops::cast(value, declared.dtype);
}

void Lowering::run(const Names& read_later) {
  for (const std::string& name : read_later) ++readings_[name];
  for (size_t index = next_; index < model_.operations.size(); ++index) {
    const Operation& operation = model_.operations[index];
    for (size_t input = 0; input < operation.inputs.size(); ++input)
      readings_[operation.inputs[input]] += reads_values(operation.type, input) ? 1 : 0;
  }
  for (; next_ < model_.operations.size(); ++next_) {
    const Operation& operation = model_.operations[next_];
    builder_.cursor().position = static_cast<int>(next_);
    try {
      lower(operation);
    } catch (const Error& failure) {
      throw failure.within(operation.label).at(operation.where);
    }
  }
}

Value Lowering::value(const std::string& name) {
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  const auto found = model_.weights.find(name);
  if (found == model_.weights.end()) throw error(Code::value, "there is no tensor '{}'", name);
  const ModelWeight& weight = found->second;
  return values_[name] = weight.role == Role::constant
                             ? builder_.constant(weight.value)
                             : builder_.state(name, weight.value.type(), weight.role);
}

void Lowering::lower(const Operation& operation) {
  const Operator* definition = find_operator(operation.type);
  if (definition == nullptr) throw error(Code::unsupported, "operator {} is not supported", operation.type);
  Values inputs;
  for (const std::string& name : operation.inputs) inputs.push_back(name.empty() ? Value() : value(name));
  builder_.cursor().precision = precision_;
  Values outputs = definition->rule({operation.type, builder_, inputs, operation.attributes,
                                     operation.outputs, mode_ == Mode::training && !operation.evaluates});
  outputs[0] = fuse_pattern(outputs[0]);
  if (!operation.adapted.empty()) outputs[0] = outputs[0] + low_rank_term(operation, inputs);
  builder_.cursor().precision = Precision::float32;
  const bool is_models = next_ < model_.operations.size() && &operation == &model_.operations[next_];
  if (is_models && outputs.size() == 1 && !inputs.empty() && readings_[operation.inputs[0]] == 1)
    outputs[0] = skip_unread_rows(outputs[0], [this] { return private_positions(); });
  if (operation.noise > 0) {
    // An evaluation has the number of the step before it, and must not repeat that step's noise.
    const std::string stream = operation.outputs[0] + (mode_ == Mode::training ? "" : "/test");
    outputs[0] = ops::map("AddNoise", {outputs[0]}, {{"std", operation.noise}, {"name", stream}});
  }
  for (size_t i = 0; i < operation.outputs.size(); ++i) {
    if (operation.outputs[i].empty()) continue;
    if (i >= outputs.size() || !outputs[i]) {
      throw error(Code::unsupported, "output {} of {} is not supported", i, operation.type);
    }
    values_[operation.outputs[i]] = outputs[i];
  }
}

std::set<int> Lowering::private_positions() const {
  std::set<int> positions;
  std::map<std::string, int> other_readings = readings_;
  const auto is_read = [&](const std::string& name) { return !name.empty() && other_readings[name] > 0; };
  for (auto position = static_cast<int>(next_); position >= 0; --position) {
    const Operation& operation = model_.operations[position];
    if (!positions.empty() && std::ranges::any_of(operation.outputs, is_read)) continue;
    positions.insert(position);
    for (size_t input = 0; input < operation.inputs.size(); ++input)
      other_readings[operation.inputs[input]] -= reads_values(operation.type, input) ? 1 : 0;
  }
  return positions;
}

// Two thin products, so that nothing of the weight's size is computed, going forward or back.
Value Lowering::low_rank_term(const Operation& operation, const Values& inputs) {
  const Adapter& adapter = model_.adapters.at(operation.adapted);
  const Value down = value(adapter.down);
  const Value up = value(adapter.up);
  const bool trains = mode_ == Mode::training && !operation.evaluates;
  const Value input = ops::dropout(inputs[0], trains ? adapter.dropout : 0, operation.outputs[0] + "/lora");
  if (operation.type == "Conv") {
    const auto conv = [&](const Value& x, const Value& weight, const Attributes& attributes) {
      return find_operator("Conv")->rule({"Conv", builder_, {x, weight}, attributes, {}, false})[0];
    };
    return conv(conv(input, down, operation.attributes) * adapter.scale, up, {});
  }
  const Value x = operation.attributes.flag("transA") ? ops::swap_last(input) : input;
  const Value thin =
      ops::matmul(x, ops::swap_last(down)) * (adapter.scale * operation.attributes.real("alpha", 1));
  return ops::matmul(thin, ops::swap_last(up));
}

std::set<std::string> structural_tensors(const Model& model) {
  std::set<std::string> names;
  for (auto operation = model.operations.rbegin(); operation != model.operations.rend(); ++operation) {
    const Operator* definition = find_operator(operation->type);
    if (definition == nullptr) continue;
    const bool feeds = std::ranges::any_of(operation->outputs,
                                           [&](const std::string& name) { return names.contains(name); });
    for (size_t input = 0; input < operation->inputs.size(); ++input) {
      const bool needed = feeds && reads_values(operation->type, input);
      if (!operation->inputs[input].empty() &&
          (needed || std::ranges::count(definition->structural, input) > 0))
        names.insert(operation->inputs[input]);
    }
  }
  return names;
}

}  // namespace baton
