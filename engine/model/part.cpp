#include "baton/engine/model/part.h"

#include <algorithm>
#include "baton/engine/base/reference.h"

namespace baton {
namespace {

void append(Model& whole, const Part& part) {
  const Model& model = part.model;
  const auto full = [&](const std::string& name) { return name.empty() ? name : part.prefix + name; };
  const bool evaluates = model.parameter_count() == 0;
  for (Operation operation : model.operations) {
    for (Names* names : {&operation.inputs, &operation.outputs})
      std::ranges::transform(*names, names->begin(), full);
    operation.adapted = full(operation.adapted);
    operation.evaluates = evaluates;
    if (!part.prefix.empty()) operation.label += fmt::format(" of '{}'", part.name);
    whole.operations.push_back(std::move(operation));
  }
  for (const Layer& layer : model.layers)
    whole.layers.push_back({full(layer.name), layer.type, full(layer.output), part.begin + layer.end});
  for (const Layer& layer : model.inner_layers)
    whole.inner_layers.push_back({full(layer.name), layer.type, full(layer.output), part.begin + layer.end});
  std::ranges::transform(model.inputs, std::back_inserter(whole.inputs), full);
  std::ranges::transform(model.outputs, std::back_inserter(whole.outputs), full);
  for (const auto& [name, weight] : model.weights) whole.weights[full(name)] = weight;
  for (const auto& [name, declared] : model.declared) whole.declared[full(name)] = declared;
  for (const auto& [name, adapter] : model.adapters)
    whole.adapters[full(name)] = {full(adapter.down), full(adapter.up), adapter.scale, adapter.transposed,
                                  adapter.dropout};
}

}  // namespace

bool Part::changes() const {
  return std::ranges::any_of(model.weights, [](const auto& entry) {
    return entry.second.role == Role::parameter || entry.second.role == Role::statistic;
  });
}

Model join_parts(std::vector<Part>& parts) {
  Model whole;
  for (Part& part : parts) {
    if (parts.size() > 1) part.prefix = part.name + ".";
    part.begin = static_cast<int>(whole.operations.size());
    append(whole, part);
  }
  return whole;
}

Model with_state(const Part& part, const std::vector<Part>& parts, const TensorMap& state) {
  Model model = part.model;
  for (auto& [name, weight] : model.weights) {
    const auto found = state.find(part.prefix + name);
    if (found == state.end()) continue;
    weight.value = found->second;
    if (part.average_of.empty()) continue;
    // Each step moves the stored average before it uses it, so the last update is still to be taken in.
    const Tensor latest = state.at(std::ranges::find(parts, part.average_of, &Part::name)->prefix + name);
    weight.value = computed_floats(latest.shape(), [average = weight.value, latest, decay = part.decay](
                                                       int64_t first, std::span<float> out) {
      std::vector<float> values(out.size());
      read_floats(average, first, out);
      read_floats(latest, first, values);
      std::ranges::transform(out, values, out.begin(),
                             [&](float old, float value) { return (old * decay) + (value * (1 - decay)); });
    });
  }
  return model;
}

}  // namespace baton
