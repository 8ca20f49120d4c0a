#include "baton/engine/onnx/import.h"

#include <algorithm>
#include "baton/engine/onnx/passes.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

void end_at(Model& model, const std::string& end) {
  const auto node = std::ranges::find(model.operations, end, &Operation::name);
  if (model.producer_of(end) != nullptr) {
    model.outputs = {end};
  } else if (node != model.operations.end()) {
    model.outputs = {
        *std::ranges::find_if(node->outputs, [](const std::string& name) { return !name.empty(); })};
  } else {
    Names known = names_of(model.operations);
    for (const Operation& operation : model.operations) {
      if (operation.outputs[0] != operation.name) known.push_back(operation.outputs[0]);
    }
    throw error(Code::value, "it has no node or tensor '{}'", end).hint(suggest(end, known));
  }
}

void refuse_unsupported(const ModelFile& file) {
  std::map<std::string, Names> operators;
  std::map<std::string, Names> types;
  for (const Operation& operation : file.model.operations) {
    if (find_operator(operation.type) == nullptr) operators[operation.type].push_back(operation.name);
  }
  for (const auto& [tensor, type] : file.foreign_types) types[type].push_back(tensor);
  std::string list;
  for (const auto& [type, nodes] : operators)
    list += fmt::format("\n    operator {}, in {}", type, quoted_list(nodes, 5));
  for (const auto& [type, tensors] : types)
    list += fmt::format("\n    type {}, of {}", type, quoted_list(tensors, 5));
  if (list.empty()) return;
  throw error(Code::unsupported, "it needs what Baton does not support:{}", list)
      .hint(
          list.find("operator Random") != std::string::npos ||
                  list.find("operator Bernoulli") != std::string::npos
              ? "random operators come from stochastic depth or noise. baton.fit in Python carries the first "
                "over; else turn it off (drop_path_rate=0), or export in eval mode"
              : "docs/operators.md lists what is supported. 'output' or 'until' leaves out the nodes after "
                "a tensor");
}

/// Stages and losses are placed by operation, so each output needs one.
void compute_outputs(Model& model, const std::filesystem::path& path) {
  for (std::string& output : model.outputs) {
    if (!model.weights.contains(output) && !model.declared.contains(output)) continue;
    std::string source = output;
    if (model.weights.contains(output) && model.weights.at(output).role == Role::constant) {
      // Nobody asks for a constant by name, so the output can keep it.
      source = model.add_constant(output + "/value", model.weights.extract(output).mapped().value);
    } else {
      output += "/output";
    }
    model.operations.push_back(
        {"Identity", {source}, {output}, {}, fmt::format("output '{}'", source), {path.string()}, output});
  }
}

/// A plan is one message, and holds its constants. Frozen weights travel apart from it, in chunks.
void freeze_huge_constants(Model& model) {
  constexpr size_t kMostBytesInMessage = (size_t{1} << 29U) - 1;
  std::multimap<size_t, Role*> by_size;
  for (auto& [name, weight] : model.weights) {
    if (weight.role == Role::constant) by_size.emplace(weight.value.type().bytes(), &weight.role);
  }
  size_t total = 0;
  for (const auto& [bytes, role] : by_size) {
    total += bytes;
    if (total > kMostBytesInMessage) *role = Role::frozen;
  }
}

/// The running statistics would never move, or be those of the last batch alone. Returns a warning, or
/// nothing.
Names mend_batch_norm_momentum(Model& model) {
  constexpr float kUsualMomentum = 0.9F;
  Names nodes;
  for (Operation& operation : model.operations) {
    if (operation.type != "BatchNormalization") continue;
    if (const float momentum = operation.attributes.real("momentum", kUsualMomentum);
        momentum != 0 && momentum != 1)
      continue;
    operation.attributes.set("momentum", kUsualMomentum);
    nodes.push_back(operation.name);
  }
  if (nodes.empty()) return {};
  return {fmt::format(
      "{} has the momentum 0 or 1, as exporters write PyTorch's momentum=None, so its running statistics "
      "would be the last batch's, or never change. They follow the batches with PyTorch's usual momentum of "
      "0.1 instead",
      quoted_list(nodes, 3))};
}

}  // namespace

ImportedModel import_onnx(const std::filesystem::path& path, const std::string& end) {
  ImportedModel imported = outline_onnx(path, end);
  try {
    load_weights(imported.model);
  } catch (const Error& failure) {
    throw failure.within(path.string());
  }
  return imported;
}

ImportedModel outline_onnx(const std::filesystem::path& path, const std::string& end) {
  try {
    ModelFile file = read_model_file(path);
    Model& model = file.model;
    const Names initializers = keys_of(model.weights);
    if (!end.empty()) end_at(model, end);
    compute_outputs(model, path);
    order_operations(file);
    upgrade_operations(model);
    order_operations(file);
    refuse_unsupported(file);
    assign_roles(file);
    for (const Operation& operation : model.operations) {
      const auto output =
          std::ranges::find_if(operation.outputs, [](const std::string& name) { return !name.empty(); });
      model.layers.push_back(
          {operation.name, operation.type, *output, static_cast<int>(model.layers.size()) + 1});
    }
    ImportedModel imported{.metadata = file.metadata, .is_own_export = states_roles(file)};
    if (!imported.is_own_export) {
      for (const Names& texts : {export_warnings(file, {initializers.begin(), initializers.end()}),
                                 mend_batch_norm_momentum(model)}) {
        for (const std::string& text : texts) imported.warnings.push_back({{path.string()}, text});
      }
      imported.guessed_buffers = guessed_buffers(file);
    }
    freeze_huge_constants(model);
    // A graph holds the values of its constants.
    for (auto& [name, weight] : model.weights) {
      if (weight.role == Role::constant) weight.value = weight.value.moved_to(nullptr);
    }
    imported.model = std::move(model);
    return imported;
  } catch (const Error& failure) {
    throw std::string_view(failure.what()).starts_with("cannot read " + path.string() + ":")
        ? failure
        : failure.within(path.string());
  }
}

}  // namespace baton
