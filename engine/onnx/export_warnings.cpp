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

/// Some places all over a tensor. Looking at no more than these leaves the rest in its file.
Ints sampled_places(const Tensor& tensor) {
  constexpr int64_t kSamples = 61;
  const int64_t count = std::min(kSamples, tensor.elements());
  Ints places;
  for (int64_t sample = 0; sample < count; ++sample) places.push_back(sample * tensor.elements() / count);
  return places;
}

bool is_transpose_of(const Tensor& a, const Tensor& b) {
  const int64_t rows = a.shape()[0];
  const int64_t columns = a.shape()[1];
  return b.shape() == Shape{columns, rows} && std::ranges::all_of(sampled_places(a), [&](int64_t at) {
           return a.at(at) == b.at((at % columns * rows) + (at / columns));
         });
}

/// An exporter that folds the transpose of a tied weight stores that as a weight of its own.
Names split_ties(const Model& model) {
  std::vector<std::pair<std::string, Tensor>> matrices;
  for (const auto& [name, weight] : model.weights) {
    if (weight.role != Role::parameter || weight.value.shape().size() != 2) continue;
    // Matrices that all start as zeros, or as the identity, are equal without being tied.
    const Tensor& matrix = weight.value;
    const auto is_drawn = [&](int64_t at) {
      const double value = matrix.at(at);
      return value != 0 && value != 1 && value != matrix.at(0);
    };
    if (std::ranges::any_of(sampled_places(matrix), is_drawn)) matrices.emplace_back(name, matrix);
  }
  Names pairs;
  for (auto first = matrices.begin(); first != matrices.end(); ++first) {
    for (auto second = first + 1; second != matrices.end(); ++second) {
      if (is_transpose_of(first->second, second->second))
        pairs.push_back(first->first + "' and '" + second->first);
    }
  }
  return pairs;
}

/// Exporters write InstanceNorm with running statistics as a batch normalisation on copies of those.
Names instance_norms_with_statistics(const Model& model) {
  Names nodes;
  for (const Operation& operation : model.operations) {
    if (operation.type != "BatchNormalization" || operation.inputs.size() < 4) continue;
    const Operation* source = model.producer_of(operation.inputs[3]);
    if (source != nullptr && source->type == "Tile") nodes.push_back(operation.name);
  }
  return nodes;
}

/// PyTorch's GRU resets after its product, but some releases of onnxscript leave that out of the file.
Names grus_that_reset_first(const ModelFile& file) {
  Names nodes;
  for (const Operation& operation : file.model.operations) {
    if (file.producer == "pytorch" && operation.type == "GRU" &&
        !operation.attributes.flag("linear_before_reset"))
      nodes.push_back(operation.name);
  }
  return nodes;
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
  warn(split_ties(file.model), "split tied weights in two", "They are untied, and drift apart in training");
  warn(file.lost_dropouts, "removed dropout",
       "Unless its rate was 0, the model now trains with less noise than in PyTorch");
  if (!warnings.empty()) warnings.back() += kKeepAll;
  warn(instance_norms_with_statistics(file.model),
       "turned InstanceNorm with running statistics into a fixed scaling",
       "In training it uses those statistics and leaves them as they are, where PyTorch uses each sample's "
       "own. "
       "Export it with track_running_stats=False");
  warn(grus_that_reset_first(file), "wrote a GRU without linear_before_reset",
       "It computes other values than PyTorch's GRU. Update onnxscript, or export with dynamo=False");
  if (const Names guessed = guessed_buffers(file); !guessed.empty())
    warnings.push_back(fmt::format(
        "by their names, {} are taken for buffers and not trained. To train one, add frozen: ['!*', '!{}']",
        quoted_list(guessed, 5), guessed[0]));
  return warnings;
}

}  // namespace baton
