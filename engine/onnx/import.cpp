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
      .hint(list.find("operator Random") != std::string::npos ||
                    list.find("operator Bernoulli") != std::string::npos
                ? "random operators come from stochastic depth or noise; turn that off (drop_path_rate=0), "
                  "or export in eval mode"
                : "docs/operators.md lists what is supported. 'output' or 'until' leaves out the nodes after "
                  "a tensor");
}

/// Stages and losses are placed by operation, so each output needs one.
void compute_outputs(Model& model, const std::filesystem::path& path) {
  for (std::string& output : model.outputs) {
    if (!model.weights.contains(output) && !model.declared.contains(output)) continue;
    const std::string source = std::exchange(output, output + "/output");
    model.operations.push_back(
        {"Identity", {source}, {output}, {}, fmt::format("output '{}'", source), {path.string()}, output});
  }
}

}  // namespace

ImportedModel import_onnx(const std::filesystem::path& path, const std::string& end) {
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
    ImportedModel imported{.metadata = file.metadata};
    for (std::string& text : export_warnings(file, {initializers.begin(), initializers.end()}))
      imported.warnings.push_back({{path.string()}, std::move(text)});
    imported.model = std::move(model);
    return imported;
  } catch (const Error& failure) {
    throw std::string_view(failure.what()).starts_with("cannot read " + path.string() + ":")
        ? failure
        : failure.within(path.string());
  }
}

}  // namespace baton
