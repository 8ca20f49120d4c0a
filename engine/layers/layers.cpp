#include "baton/engine/layers/layers.h"

#include <algorithm>

#include "baton/engine/layers/layer_call.h"

namespace baton {
namespace {

const std::vector<LayerType>& layer_types() {
  static const std::vector<LayerType> types = [] {
    std::vector<LayerType> all;
    for (const auto family :
         {basic_layers, spatial_layers, sequence_layers, recurrent_layers, detection_layers})
      std::ranges::copy(family(), std::back_inserter(all));
    return all;
  }();
  return types;
}

std::string use_input(Draft& draft, const std::string& name) {
  if (std::ranges::count(draft.model.inputs, name) == 0) draft.model.inputs.push_back(name);
  return name;
}

/// Its position, unless the model that the layers follow has weights under that name.
std::string default_name(const Draft& draft, const std::string& prefix, int position) {
  std::string name = std::to_string(position);
  const auto next = draft.model.weights.lower_bound(prefix + name + ".");
  const bool taken = next != draft.model.weights.end() && next->first.starts_with(prefix + name + ".");
  return taken || (prefix.empty() && draft.model.find_layer(name) != nullptr) ? "head_" + name : name;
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
  if (from->is_scalar()) return {resolve_source(draft, *from, prefix)};
  Names inputs;
  for (const Setting& source : from->items()) inputs.push_back(resolve_source(draft, source, prefix));
  return inputs;
}

}  // namespace

std::optional<std::string> find_in_scope(const Draft& draft, const std::string& name, std::string prefix) {
  while (!draft.layer_outputs.contains(prefix + name)) {
    if (prefix.empty()) return std::nullopt;
    prefix.pop_back();
    prefix.erase(prefix.rfind('.') + 1);
  }
  return prefix + name;
}

std::string resolve_source(Draft& draft, const Setting& source, const std::string& prefix) {
  const std::string& name = source.text();
  if (const auto layer = find_in_scope(draft, name, prefix)) return draft.layer_outputs.at(*layer);
  if (draft.options.inputs.contains(name)) return use_input(draft, name);
  if (const auto imported = draft.model.locate(name)) return imported->output;
  Names known = draft.model.place_names();
  std::ranges::copy(keys_of(draft.options.inputs), std::back_inserter(known));
  throw source.fault(Code::value, "'{}' is no earlier layer and no data field", name)
      .hint(suggest(name, known));
}

std::string build_layers(Draft& draft, Setting& layers, const std::string& prefix, std::string input) {
  int position = 0;
  for (Setting& layer : layers.items()) {
    const std::string type = layer.type(names_of(layer_types()));
    const Setting& given = layer.get("name", default_name(draft, prefix, position++));
    const std::string name = prefix + given.text();
    if (given.text().empty() || given.text().find_first_of("/#") != std::string::npos) {
      throw given.fault(Code::value, "a layer's name cannot be empty or hold '/' or '#', but is '{}'",
                        given.text());
    }
    if (draft.layer_outputs.contains(name) || draft.options.inputs.contains(name)) {
      throw given.fault(Code::value, "the name '{}' is taken by an earlier layer or a data field", name);
    }
    LayerCall call(draft, layer, prefix, name, read_inputs(draft, layer, prefix, input));
    try {
      input = std::ranges::find(layer_types(), type, &LayerType::name)->build(call);
    } catch (const Error& failure) {
      throw failure.where().file.empty() ? call.fault(failure.code(), "{}", failure.what()) : failure;
    }
    draft.layer_outputs[name] = input;
    Model& model = draft.model;
    const auto end = static_cast<int>(model.operations.size());
    const bool listed = prefix.empty() && (model.layers.empty() || model.layers.back().end < end);
    (listed ? model.layers : model.inner_layers).push_back({name, type, input, end});
  }
  return input;
}

Model build_model(Setting& layers, const LayerOptions& options, Model base) {
  Model model = outline_model(layers, options, std::move(base));
  try {
    load_weights(model);
  } catch (const Error& failure) {
    throw failure.at(layers.where());
  }
  return model;
}

Model outline_model(Setting& layers, const LayerOptions& options, Model base) {
  if (layers.items().empty()) throw layers.fault(Code::value, "a model needs at least one layer");
  Draft draft(base, options);
  base.outputs = {build_layers(draft, layers, "", base.outputs.empty() ? "" : base.outputs[0])};
  return base;
}

}  // namespace baton
