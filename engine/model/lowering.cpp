#include "baton/engine/model/lowering.h"

#include "baton/engine/operators/operator.h"

namespace baton {

void Lowering::run() {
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
  const Values outputs = definition->rule(
      {operation.type, builder_, inputs, operation.attributes, operation.outputs, mode_ == Mode::training});
  for (size_t i = 0; i < operation.outputs.size(); ++i) {
    if (operation.outputs[i].empty()) continue;
    if (i >= outputs.size() || !outputs[i]) {
      throw error(Code::unsupported, "output {} of {} is not supported", i, operation.type);
    }
    bind(operation.outputs[i], outputs[i]);
  }
}

}  // namespace baton
