#include "baton/engine/layers/layers.h"

#include <algorithm>

#include "baton/engine/layers/layer_call.h"

namespace baton {
namespace {

const std::vector<LayerType>& layer_types() {
  static const std::vector<LayerType> types = [] {
    std::vector<LayerType> all;
    for (const auto family : {basic_layers, spatial_layers})
      std::ranges::copy(family(), std::back_inserter(all));
    return all;
  }();
  return types;
}

std::string use_input(Draft& draft, const std::string& name) {
  if (std::ranges::count(draft.model.inputs, name) == 0) draft.model.inputs.push_back(name);
  return name;
}

/// Looks among the layer's earlier siblings, then in the lists around it, then among the model's inputs.
std::string resolve(Draft& draft, const Setting& source, std::string prefix) {
  const std::string& name = source.text();
  while (true) {
    if (const auto found = draft.layer_outputs.find(prefix + name); found != draft.layer_outputs.end())
      return found->second;
    if (prefix.empty()) break;
    prefix.pop_back();
    prefix.erase(prefix.rfind('.') + 1);
  }
  if (draft.options.inputs.contains(name)) return use_input(draft, name);
  Names known = keys_of(draft.layer_outputs);
  std::ranges::copy(keys_of(draft.options.inputs), std::back_inserter(known));
  throw source.fault(Code::value, "'{}' is no earlier layer and no data field", name)
      .hint(suggest(name, known));
}

Names read_inputs(Draft& draft, Setting& layer, const std::string& prefix, const std::string& previous) {
  Setting* from = layer.find("from");
  if (from == nullptr && !previous.empty()) return {previous};
  if (from == nullptr) {
    if (draft.options.inputs.contains("input")) return {use_input(draft, "input")};
    throw layer
        .fault(Code::data, "the first layer reads the field 'input', but the data has {}",
               quoted_list(keys_of(draft.options.inputs)))
        .hint("rename the field, or give the layer a 'from'");
  }
  if (from->is_scalar()) return {resolve(draft, *from, prefix)};
  Names inputs;
  for (const Setting& source : from->items()) inputs.push_back(resolve(draft, source, prefix));
  return inputs;
}

}  // namespace

std::string build_layers(Draft& draft, Setting& layers, const std::string& prefix, std::string input) {
  int position = 0;
  for (Setting& layer : layers.items()) {
    const std::string type = layer.type(
        names_of(layer_types()),
        {"layer_norm", "group_norm", "embedding", "attention", "transformer", "lstm", "gru", "repeat"});
    const Setting& given = layer.get("name", position++);
    const std::string name = prefix + given.text();
    if (given.text().empty() || given.text().find_first_of("/#") != std::string::npos) {
      throw given.fault(Code::value, "a layer's name cannot be empty or hold '/' or '#', but is '{}'",
                        given.text());
    }
    if (draft.layer_outputs.contains(name) || draft.options.inputs.contains(name)) {
      throw given.fault(Code::value, "the name '{}' is taken by an earlier layer or a data field", name);
    }
    LayerCall call(draft, layer, name, read_inputs(draft, layer, prefix, input));
    input = std::ranges::find(layer_types(), type, &LayerType::name)->build(call);
    draft.layer_outputs[name] = input;
    if (prefix.empty())
      draft.model.layers.push_back({name, type, input, static_cast<int>(draft.model.operations.size())});
  }
  return input;
}

Model build_model(Setting& layers, const LayerOptions& options) {
  if (layers.items().empty()) throw layers.fault(Code::value, "a model needs at least one layer");
  Model model;
  Draft draft(model, options);
  model.outputs = {build_layers(draft, layers, "", "")};
  return model;
}

}  // namespace baton
