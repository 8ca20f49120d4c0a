// PyTorch's exporters optimise for inference by default, and some of that changes what training does.
#include <algorithm>
#include "baton/engine/onnx/passes.h"

namespace baton {
namespace {

constexpr const char* kKeepAll =
    "\n  To keep everything, export with\n"
    "    torch.onnx.export(model, example, FILE, dynamo=False, training=torch.onnx.TrainingMode.TRAINING,\n"
    "                      do_constant_folding=False, input_names=['input'], dynamic_axes={'input': {0: "
    "'batch'}})\n"
    "  or, for a model without dropout,\n"
    "    torch.onnx.export(model.eval(), example, FILE, optimize=False, dynamic_shapes=({0: 'batch'},))";

/// The older exporter leaves an Identity in place of each parameter that equals an earlier one. It does the
/// same for weights that are tied on purpose, but those are matrices.
Names merged_by_identity(const ModelFile& file) {
  Names names;
  for (const Operation& operation : file.model.operations) {
    const auto found = operation.type == "Identity" && operation.inputs.size() == 1
                           ? file.model.weights.find(operation.inputs[0])
                           : file.model.weights.end();
    if (found == file.model.weights.end() || found->second.role != Role::parameter ||
        found->second.value.shape().size() != 1)
      continue;
    if (file.origins.empty() && file.producer == "pytorch") names.push_back(operation.outputs[0]);
  }
  return names;
}

}  // namespace

Names export_warnings(const ModelFile& file, const std::set<std::string>& present) {
  Names folded;
  Names biases;
  Names lost;
  Names renamed;
  const bool has_batch_norm =
      std::ranges::count(file.model.operations, "BatchNormalization", &Operation::type) > 0;
  for (const auto& [name, origin] : file.origins) {
    if (!has_batch_norm && !present.contains(name) && name.ends_with(".running_var"))
      folded.push_back(name.substr(0, name.rfind('.')));
  }
  for (const auto& [name, origin] : file.origins) {
    if (origin != Origin::parameter || present.contains(name) ||
        std::ranges::count(folded, name.substr(0, name.rfind('.'))) > 0)
      continue;
    (name.ends_with("bias") ? biases : lost).push_back(name);
  }
  for (const auto& [name, weight] : file.model.weights) {
    const bool made_up = file.origins.empty() ? name.starts_with("onnx::") : !file.origins.contains(name);
    if (weight.role == Role::parameter && made_up)
      (name.starts_with("onnx::Conv") ? folded : renamed).push_back(name);
  }
  // An export that is not optimised lacks only the parameters that nothing reads, and second names of tied
  // ones.
  if (!file.optimized) {
    biases.clear();
    lost.clear();
  }

  Names warnings;
  const auto warn = [&](const Names& names, std::string_view what, std::string_view effect) {
    if (!names.empty())
      warnings.push_back(fmt::format("the export {} ({}). {}", what, quoted_list(names, 3), effect));
  };
  warn(folded, "folded batch normalisation into the layers before it",
       "They train without normalisation, which needs a lower rate, and their weights no longer fit the "
       "PyTorch module");
  warn(biases, "dropped or merged biases that were all zero or equal", "They stay zero, or train as one");
  warn(lost, "merged, folded or renamed parameters",
       "Those that were equal train as one, and those folded into constants are not trained");
  warn(merged_by_identity(file), "merged parameters that had equal values", "They train as one");
  warn(renamed, "stored weights under new names, and perhaps transposed",
       "They are trained, but load_state_dict will not find them");
  warn(file.lost_dropouts, "removed dropout",
       "Unless its rate was 0, the model now trains with less noise than in PyTorch");
  if (!warnings.empty()) warnings.back() += kKeepAll;
  Names guessed;
  for (const auto& [name, weight] : file.model.weights) {
    if (weight.role == Role::frozen && file.origins.empty()) guessed.push_back(name);
  }
  if (!guessed.empty())
    warnings.push_back(fmt::format(
        "by their names, {} are taken for buffers and not trained. To train one, add frozen: ['!*', '!{}']",
        quoted_list(guessed, 5), guessed[0]));
  return warnings;
}

}  // namespace baton
