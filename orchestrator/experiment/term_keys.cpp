#include "baton/orchestrator/experiment/term_keys.h"

#include <algorithm>

#include "baton/engine/data/reading.h"
#include "baton/engine/model/sample_mixing.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/primitives/ops.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

TensorName find_tensor(const Objective& objective, const std::string& name, const Setting& setting,
                       const char* what) {
  if (objective.data.find(name) != nullptr) return {.name = name, .is_field = true};
  const size_t dot = name.find('.');
  if (const Part* part = objective.find_part(name.substr(0, dot))) {
    if (dot == std::string::npos) return tensor_of(*part, part->model.outputs[0]);
    if (const auto layer = part->model.locate(name.substr(dot + 1))) return tensor_of(*part, layer->output);
  }
  Names known = names_of(objective.data.fields);
  for (const Part& part : objective.parts) {
    known.push_back(part.name);
    for (const std::string& place : part.model.place_names()) known.push_back(part.name + "." + place);
  }
  throw setting.fault(Code::value, "the {} '{}' is no data field, model or layer", what, name)
      .hint(suggest(name, known));
}

/// As scikit-learn has them: each class weighs as much in all as any other. One without samples weighs 1.
std::vector<float> balanced_weights(const Field& labels, const Loss& loss, const Setting& key) {
  if (!labels.is_here())
    throw key.fault(Code::value, "'balanced' counts the labels, which stay with their owner")
        .hint("list the weights");
  std::vector<double> counts(loss.classes);
  double total = 0;
  labels.for_each_value([&](double label, int64_t /*sample*/) {
    if (label == static_cast<double>(loss.skipped_value)) return;
    ++counts.at(loss.is_binary ? static_cast<size_t>(label > 0.5) : static_cast<size_t>(label));
    ++total;
  });
  const auto present =
      static_cast<double>(std::ranges::count_if(counts, [](double count) { return count > 0; }));
  std::vector<float> weights;
  for (const double count : counts)
    weights.push_back(count > 0 ? static_cast<float>(total / (present * count)) : 1);
  return weights;
}

Value apply_loss_file(const Model& model, const Values& operands) {
  Lowering lowering(operands.at(0).builder(), model, Mode::evaluation);
  for (size_t index = 0; index < operands.size(); ++index)
    lowering.bind(model.inputs.at(index), operands[index]);
  // Lowering::run() would give the nodes the positions that they have in the file.
  for (const Operation& operation : model.operations) {
    try {
      lowering.lower(operation);
    } catch (const Error& failure) {
      throw failure.within(operation.label);
    }
  }
  return lowering.value(model.outputs[0]);
}

std::vector<TensorName> read_file_inputs(const Objective& objective, Setting& term, const Loss& loss,
                                         const Names& inputs) {
  Setting* stated = term.find("inputs");
  if (stated == nullptr && inputs.size() > 2)
    throw term.fault(Code::key, "the file takes {}, so the term needs 'inputs'", quoted_list(inputs))
        .hint(fmt::format("name a model, a layer or a field for each, as in inputs: {{{}: net, ...}}",
                          inputs[0]));
  if (stated == nullptr) {
    std::vector<TensorName> operands = {loss.prediction};
    if (inputs.size() == 2)
      operands.push_back(resolve_tensor(objective, term.get("target", kLabelField), "target"));
    return operands;
  }
  if (const Setting* target = term.find("target"))
    throw target->fault(Code::key, "'inputs' takes the place of 'target'");
  std::vector<TensorName> operands;
  if (stated->is_list()) {
    if (stated->items().size() != inputs.size())
      throw stated->fault(Code::value, "'inputs' has {} names, but the file takes {}", stated->items().size(),
                          quoted_list(inputs));
    for (const Setting& name : stated->items()) operands.push_back(resolve_tensor(objective, name, "input"));
    return operands;
  }
  stated->allow(inputs);
  for (const std::string& input : inputs)
    operands.push_back(resolve_tensor(objective, stated->at(input), "input"));
  return operands;
}

/// A loss that was exported for one size of batch may have that size in its constants, and nothing shows it.
void require_free_batch(const Model& model) {
  if (!has_fixed_batch(model)) return;
  throw error(Code::shape, "it takes only one size of batch")
      .hint("export it with the first axis of each input dynamic, as docs/experiment.md shows");
}

std::vector<Layer> blocks_of(const Part& part) {
  std::vector<Layer> blocks;
  std::ranges::copy_if(part.model.layers, std::back_inserter(blocks),
                       [](const Layer& layer) { return layer.type == "block"; });
  return blocks;
}

}  // namespace

TensorName tensor_of(const Part& part, const std::string& output) {
  const Operation* producer = part.model.producer_of(output);
  const int position = producer == nullptr ? 0 : static_cast<int>(producer - part.model.operations.data());
  return {.name = part.prefix + output, .model = part.name, .position = part.begin + position};
}

TensorName resolve_tensor(const Objective& objective, const Setting& name, const char* what) {
  return find_tensor(objective, name.text(), name, what);
}

std::vector<Loss::Target> read_targets(const Objective& objective, const Setting& setting) {
  if (setting.is_scalar()) return {{resolve_tensor(objective, setting, "target")}};
  std::vector<Loss::Target> targets;
  double sum = 0;
  for (const Setting& entry : setting.children()) {
    targets.push_back({find_tensor(objective, setting.is_map() ? entry.key() : entry.text(), entry, "target"),
                       setting.is_map() ? entry.number(kPositive) : 1});
    if (targets.back().tensor.is_field)
      throw entry.fault(Code::value, "an ensemble is made of models, but '{}' is a field",
                        targets.back().tensor.name);
    sum += targets.back().share;
  }
  if (targets.empty()) throw setting.fault(Code::value, "'target' names nothing");
  for (Loss::Target& target : targets) target.share /= sum;
  return targets;
}

void read_named_class_weights(const Objective& objective, Setting& term, Loss& loss) {
  Setting* key = term.find("class_weights");
  if (key == nullptr || key->is_list()) return;
  if (!loss.takes_labels) throw key->fault(Code::value, "without labels, 'class_weights' must be a list");
  const Field& labels = *objective.data.find(loss.item_field);
  if (key->is_scalar()) {
    key->choice({"balanced"});
    loss.class_weights = balanced_weights(labels, loss, *key);
    return;
  }
  Names classes = labels.encoding.names;
  while (std::ssize(classes) < loss.classes) classes.push_back(std::to_string(classes.size()));
  loss.class_weights.assign(loss.classes, 1);
  const ClassIndex index(classes);
  for (const Setting& entry : key->allow(classes).entries())
    loss.class_weights.at(index.of(entry.key())) = static_cast<float>(entry.number(kNonNegative));
}

bool read_loss_file(const Objective& objective, Setting& term, Loss& loss,
                    const std::filesystem::path& folder,
                    const std::function<TensorType(const TensorName&)>& type_of) {
  const std::filesystem::path file = read_path(term.at("file"), folder);
  const auto model = std::make_shared<Model>();
  try {
    *model = import_onnx(file).model;
    if (model->inputs.empty() || model->outputs.size() != 1)
      throw error(Code::shape, "a loss has inputs and one output, but this has {} and {}",
                  model->inputs.size(), model->outputs.size());
    require_free_batch(*model);
  } catch (const Error& failure) {
    throw failure.within(file.string()).at(term.at("file").where());
  }
  // What it has learned, as a perceptual loss has, stays as it is.
  for (auto& entry : model->weights) entry.second.role = Role::constant;
  loss.operands = read_file_inputs(objective, term, loss, model->inputs);
  loss.options = FileLossOptions{
      .file = file, .apply = [model](const Values& operands) { return apply_loss_file(*model, operands); }};
  std::map<std::string, TensorType> types;
  for (size_t index = 0; index < loss.operands.size(); ++index)
    types[model->inputs[index]] = type_of(loss.operands[index]);
  try {
    return find_sample_mixing(*model, types) != nullptr;
  } catch (const Error&) {
    // If the run's own batches do not fit it either, fitting the term says so.
    return false;
  }
}

std::vector<std::pair<TensorName, TensorName>> paired_blocks(const Objective& objective, const Loss& loss,
                                                             const Setting& key) {
  const Part* student = objective.find_part(loss.prediction.model);
  const Part* teacher =
      loss.targets.size() == 1 ? objective.find_part(loss.targets[0].tensor.model) : nullptr;
  if (student == nullptr || teacher == nullptr || !student->pretrained || !teacher->pretrained)
    throw key.fault(Code::value, "'blocks' pairs those of two 'pretrained' models");
  if (loss.prediction.name != tensor_of(*student, student->model.outputs[0]).name ||
      loss.targets[0].tensor.name != tensor_of(*teacher, teacher->model.outputs[0]).name)
    throw key.fault(Code::value,
                    "with 'blocks', 'prediction' and 'target' name whole models, and no modules");
  const std::vector<Layer> ours = blocks_of(*student);
  const std::vector<Layer> theirs = blocks_of(*teacher);
  Ints kept = student->pretrained->kept_blocks;
  if (kept.empty() && ours.size() == theirs.size()) kept = ops::count_to(std::ssize(ours));
  if (ours.empty() || kept.size() != ours.size() || kept.back() >= std::ssize(theirs) ||
      !teacher->pretrained->kept_blocks.empty())
    throw key
        .fault(Code::value, "the {} blocks of '{}' are not some of the {} of '{}'", ours.size(),
               student->name, theirs.size(), teacher->name)
        .hint(
            "make the student with 'keep_layers', or write a term for each pair, as in prediction: "
            "student.MODULE");
  kept.push_back(std::ssize(theirs));
  std::vector<std::pair<TensorName, TensorName>> pairs;
  for (size_t block = 0; block < ours.size(); ++block)
    pairs.emplace_back(tensor_of(*student, ours[block].output),
                       tensor_of(*teacher, theirs[kept[block + 1] - 1].output));
  return pairs;
}

}  // namespace baton
