// ONNX does not say which initializers are trained. Baton's Python package states it, and PyTorch's newer
// exporter records it; for other files it is read from the names and from what reads them.
#include <algorithm>
#include <sstream>
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/passes.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// Whether an exporter made the name up, for a value that it computed.
bool is_generated(const std::string& name, const std::string& producer) {
  const auto numbered = [&](std::string_view stem) {
    return name.starts_with(stem) && name.size() > stem.size() &&
           name.find_first_not_of("0123456789", stem.size()) == std::string::npos;
  };
  return name.starts_with("onnx::") || name.starts_with('/') || numbered("val_") || numbered("Constant_") ||
         (numbered("") && producer == "pytorch");
}

bool sounds_like_a_buffer(const std::string& name) {
  const std::string last = name.substr(name.rfind('.') + 1);
  return is_one_of(last, {"mean", "std", "pixel_mean", "pixel_std", "pe", "mask", "masked_bias", "inv_freq",
                          "cos_cached", "sin_cached", "running_mean", "running_var"}) ||
         last.ends_with("_mask");
}

struct WeightReaders {
  int count = 0;
  bool as_weight = false;
  bool as_operand = false;
  bool as_statistic = false;
};

std::map<std::string, WeightReaders> find_readers(const Model& model) {
  std::map<std::string, WeightReaders> readers;
  // Backwards, so that what reads a renamed or transposed tensor is known when its source is reached.
  for (auto operation = model.operations.rbegin(); operation != model.operations.rend(); ++operation) {
    const std::string& type = operation->type;
    for (size_t input = 0; input < operation->inputs.size(); ++input) {
      if (!reads_values(type, input)) continue;
      WeightReaders& found = readers[operation->inputs[input]];
      ++found.count;
      if (is_one_of(type, {"Identity", "Cast", "CastLike", "Transpose"})) {
        found.as_weight |= readers[operation->outputs[0]].as_weight;
        found.as_operand |= readers[operation->outputs[0]].as_operand;
        continue;
      }
      found.as_statistic |= type == "BatchNormalization" && input >= 3;
      found.as_weight |=
          input >= 1 && input <= 3 &&
          is_one_of(type, {"MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "PRelu"});
      found.as_operand |= input == 0 ? type != "Where" : !is_one_of(type, {"Clip", "Pow", "Pad", "OneHot"});
    }
  }
  return readers;
}

/// Gives each batch normalisation statistics of its own, where an exporter merged equal ones.
void separate_statistics(Model& model) {
  const std::map<std::string, WeightReaders> readers = find_readers(model);
  std::map<std::string, std::string> aliases;
  std::set<std::string> taken;
  for (Operation& operation : model.operations) {
    if (operation.type == "Identity" && operation.inputs.size() == 1)
      aliases[operation.outputs[0]] = operation.inputs[0];
    for (size_t input = 3; operation.type == "BatchNormalization" && input < operation.inputs.size();
         ++input) {
      std::string& name = operation.inputs[input];
      const auto source = model.weights.find(aliases.contains(name) ? aliases[name] : name);
      if (source == model.weights.end() || source->second.role == Role::constant ||
          source->second.value.dtype() != DType::f32)
        continue;
      const bool is_own = name == source->first &&
                          (readers.at(name).count == 1 ||
                           (name.find("running_") != std::string::npos && taken.insert(name).second));
      if (is_own) continue;
      // An alias has the statistic's true name. The Identity that made it is left without readers.
      const auto alias = std::ranges::find_if(
          model.operations, [&](const Operation& other) { return other.outputs[0] == name; });
      if (alias != model.operations.end()) {
        alias->outputs[0] += "/merged";
      } else {
        name = fmt::format("{}.running_{}", operation.name, input == 3 ? "mean" : "var");
      }
      model.weights[name] = {source->second.value.clone()};
    }
  }
}

Role guess_role(const ModelFile& file, const std::string& name, const Tensor& value,
                const WeightReaders& readers, bool lost_parameters) {
  if (readers.as_statistic && readers.count == 1) return Role::statistic;
  if (const auto origin = file.origins.find(name); origin != file.origins.end()) {
    if (origin->second == Origin::constant) return Role::constant;
    return origin->second == Origin::parameter ? Role::parameter : Role::frozen;
  }
  // An exporter may store a weight transposed or folded, under a new name.
  if (!file.origins.empty()) return lost_parameters && readers.as_weight ? Role::parameter : Role::constant;
  if (is_generated(name, file.producer)) return readers.as_weight ? Role::parameter : Role::constant;
  // PyTorch's older exporter, like Baton's, writes its constants as nodes.
  const bool names_its_state = file.producer == "pytorch" || file.producer == "baton";
  if (!names_its_state && (!readers.as_operand || value.shape().empty())) return Role::constant;
  return sounds_like_a_buffer(name) ? Role::frozen : Role::parameter;
}

constexpr const char* kRolesKey = "baton.roles";

/// After a line with the version, each line is a role and a name. The other initializers are constants.
void assign_stated_roles(Model& model, const std::string& text) {
  static const std::map<std::string, Role> roles = {
      {"parameter", Role::parameter}, {"statistic", Role::statistic}, {"frozen", Role::frozen}};
  std::istringstream lines(text);
  std::string line;
  if (std::getline(lines, line); line != "version 1")
    throw error(Code::unsupported, "its metadata '{}' starts with '{}', and this Baton reads 'version 1'",
                kRolesKey, line);
  std::map<std::string, Role> stated;
  while (std::getline(lines, line)) {
    const size_t space = line.find(' ');
    const auto role = roles.find(line.substr(0, space));
    if (space == std::string::npos || role == roles.end())
      throw error(Code::data, "its metadata '{}' has the line '{}', which is no role and name", kRolesKey,
                  line);
    stated[line.substr(space + 1)] = role->second;
  }
  const std::set<std::string> structural = structural_tensors(model);
  for (auto& [name, weight] : model.weights) {
    const auto found = stated.find(name);
    const bool can_be_state =
        weight.value.dtype() == DType::f32 && weight.value.elements() > 0 && !structural.contains(name);
    if (found != stated.end() && found->second != Role::frozen && !can_be_state &&
        weight.value.elements() > 0)
      throw error(Code::unsupported, "'{}' is to change in training, but it decides a shape or is no float",
                  name);
    weight.role = found != stated.end() && can_be_state ? found->second : Role::constant;
  }
}

}  // namespace

bool states_roles(const ModelFile& file) { return file.metadata.contains(kRolesKey); }

void assign_roles(ModelFile& file) {
  Model& model = file.model;
  if (states_roles(file)) {
    assign_stated_roles(model, file.metadata.at(kRolesKey));
    return;
  }
  const bool lost_parameters = std::ranges::any_of(file.origins, [&](const auto& entry) {
    return entry.second == Origin::parameter && !model.weights.contains(entry.first);
  });
  separate_statistics(model);
  order_operations(file);
  const std::set<std::string> structural = structural_tensors(model);
  std::map<std::string, WeightReaders> readers = find_readers(model);
  for (auto& [name, weight] : model.weights) {
    if (weight.role == Role::constant) continue;
    const bool fixed =
        weight.value.dtype() != DType::f32 || weight.value.elements() == 0 || structural.contains(name);
    weight.role =
        fixed ? Role::constant : guess_role(file, name, weight.value, readers[name], lost_parameters);
  }
}

Names guessed_buffers(const ModelFile& file) {
  Names names;
  for (const auto& [name, weight] : file.model.weights) {
    if (weight.role == Role::frozen && file.origins.empty()) names.push_back(name);
  }
  return names;
}

}  // namespace baton
