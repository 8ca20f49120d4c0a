#include "baton/engine/model/model.h"

#include <fmt/ranges.h>
#include <algorithm>
#include "baton/engine/base/reference.h"
#include "baton/engine/base/units.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/platform/system.h"

namespace baton {

std::string DeclaredInput::text() const {
  if (!shape) return std::string(to_string(dtype));
  Names axes;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    const std::string& name = axis_names.at(axis);
    axes.push_back((*shape)[axis] >= 0 ? std::to_string((*shape)[axis]) : (name.empty() ? "any" : name));
  }
  return fmt::format("{} [{}]", to_string(dtype), fmt::join(axes, ", "));
}

const Layer* Model::find_layer(std::string_view name) const {
  for (const std::vector<Layer>* list : {&layers, &inner_layers}) {
    if (const auto found = std::ranges::find(*list, name, &Layer::name); found != list->end()) return &*found;
  }
  return nullptr;
}

const Operation* Model::producer_of(std::string_view tensor) const {
  const auto found = std::ranges::find_if(operations, [&](const Operation& operation) {
    return std::ranges::count(operation.outputs, tensor) > 0;
  });
  return found == operations.end() ? nullptr : &*found;
}

std::optional<Layer> Model::locate(std::string_view name) const {
  if (const Layer* layer = find_layer(name)) return *layer;
  const Operation* producer = name.empty() ? nullptr : producer_of(name);
  if (producer == nullptr) return std::nullopt;
  return Layer{std::string(name), producer->type, std::string(name),
               static_cast<int>(producer - operations.data()) + 1};
}

Names Model::place_names() const {
  Names names = names_of(layers);
  std::ranges::copy(names_of(inner_layers), std::back_inserter(names));
  for (const Operation& operation : operations) {
    if (!operation.name.empty() && operation.name != operation.outputs.at(0))
      names.push_back(operation.outputs[0]);
  }
  return names;
}

std::string Model::add_constant(const std::string& stem, Tensor value) {
  std::string name = stem;
  for (size_t count = weights.size(); weights.contains(name); ++count)
    name = fmt::format("{}{}", stem, count);
  weights[name] = {std::move(value), Role::constant};
  return name;
}

void Model::drop_unread_weights() {
  std::set<std::string> read(outputs.begin(), outputs.end());
  for (const Operation& operation : operations) read.insert(operation.inputs.begin(), operation.inputs.end());
  for (const auto& entry : adapters) read.insert({entry.second.down, entry.second.up});
  std::erase_if(weights, [&](const auto& entry) { return !read.contains(entry.first); });
}

TensorMap Model::state() const {
  TensorMap tensors;
  for (const auto& [name, weight] : weights) {
    if (is_state(weight.role)) tensors[name] = weight.value;
  }
  return tensors;
}

TensorMap Model::result() const {
  TensorMap tensors = state();
  if (!adapters.empty())
    std::erase_if(tensors, [&](const auto& entry) { return weights.at(entry.first).role == Role::frozen; });
  return tensors;
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const auto& [name, weight] : weights)
    count += weight.role == Role::parameter ? weight.value.elements() : 0;
  return count;
}

std::set<std::string> Model::quantized_weights() const {
  std::set<std::string> names;
  for (const auto& [name, weight] : weights) {
    if (weight.role == Role::frozen && is_quantized(stored_form(weight.value).dtype())) names.insert(name);
  }
  return names;
}

size_t referred_bytes(const Model& model) {
  size_t bytes = 0;
  for (const auto& [name, weight] : model.weights)
    bytes += is_reference(weight.value) ? weight.value.type().bytes() : 0;
  return bytes;
}

void load_weights(Model& model) {
  if (const size_t bytes = referred_bytes(model); bytes > static_cast<size_t>(physical_memory_bytes()))
    throw error(Code::limit, "the weights take {}, more than this machine's memory",
                format_bytes(static_cast<double>(bytes)));
  for (auto& [name, weight] : model.weights) weight.value = weight.value.moved_to(nullptr);
}

void load_weights_if_room(Model& model) {
  size_t bytes = 0;
  for (const auto& [name, weight] : model.weights)
    bytes += is_reference(weight.value) ? stored_form(weight.value).type().bytes() : 0;
  if (bytes >= static_cast<size_t>(available_memory_bytes()) / 2) return;
  for (auto& [name, weight] : model.weights) {
    const bool stays_narrow = weight.role == Role::frozen;
    weight.value = widened_view((stays_narrow ? stored_form(weight.value) : weight.value).moved_to(nullptr));
  }
}

Names assign_weights(Model& model, const TensorMap& values, const std::set<std::string>& optional) {
  Names unused;
  for (const auto& [name, value] : values) {
    // PyTorch's batch normalisation stores a counter that only its cumulative average reads.
    if (!model.weights.contains(name) && !name.ends_with("num_batches_tracked")) unused.push_back(name);
  }
  TensorMap state = model.state();
  std::erase_if(state, [&](const auto& entry) {
    return optional.contains(entry.first) && !values.contains(entry.first);
  });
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
