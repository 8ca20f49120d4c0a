// The `losses` section.
#include <algorithm>

#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// A field, the model's output (`net`) or a layer's (`net.pool1`).
TensorName resolve(const Experiment& experiment, const Setting& setting) {
  const std::string& name = setting.text();
  const Model& model = experiment.objective.model;
  if (experiment.objective.data.find(name) != nullptr) return {name, true};
  if (name == experiment.model_name) return {model.outputs[0]};
  const std::string prefix = experiment.model_name + ".";
  if (const auto layer = name.starts_with(prefix) ? model.locate(name.substr(prefix.size())) : std::nullopt)
    return {layer->output};
  Names known = names_of(experiment.objective.data.fields);
  known.push_back(experiment.model_name);
  for (const std::string& place : model.place_names()) known.push_back(prefix + place);
  throw setting.fault(Code::value, "the {} '{}' is no data field, model or layer", setting.key(), name)
      .hint(suggest(name, known));
}

int position_of(const Model& model, const TensorName& tensor) {
  const Operation* producer = tensor.is_field ? nullptr : model.producer_of(tensor.name);
  return producer == nullptr ? 0 : static_cast<int>(producer - model.operations.data());
}

void warn_of_double_softmax(Experiment& experiment, const Loss& loss) {
  const Operation* producer = experiment.objective.model.producer_of(loss.prediction.name);
  if (loss.kind != Loss::Kind::cross_entropy || producer == nullptr || producer->type != "Softmax") return;
  experiment.warnings.push_back(
      {producer->where,
       fmt::format("double softmax: {} is followed by cross_entropy, which applies a softmax itself. "
                   "Training will be slow; give the loss the scores before the softmax",
                   producer->label)});
}

}  // namespace

void read_losses(Experiment& experiment) {
  Objective& objective = experiment.objective;
  const bool stated = experiment.document.find("losses") != nullptr;
  Setting& losses = experiment.document.get("losses", Setting::list());
  if (!stated) {
    // Errors of the default term point at the end of the model, which is what they are about.
    Setting term = Setting::map();
    term.locate(objective.model.operations.back().where);
    term.set("type", "cross_entropy");
    losses.append(term);
  }
  if (losses.items().empty()) throw losses.fault(Code::value, "'losses' has no term");

  Builder builder(split_batch(example_samples(experiment), 1));
  std::map<std::string, Value> fields;
  Lowering lowering = objective.lower(builder, Mode::evaluation, fields);
  const auto type_of = [&](const TensorName& name) {
    return (name.is_field ? objective.field(builder, name.name, fields) : lowering.value(name.name)).type();
  };
  for (Setting& setting : losses.items()) {
    Loss loss = read_loss(setting);
    if (std::ranges::count(objective.losses, loss.name, &Loss::name) > 0 ||
        loss.name.find('/') != std::string::npos) {
      throw setting.fault(Code::value, "the loss name '{}' is taken, or holds a '/'", loss.name)
          .hint("give each term its own 'name'");
    }
    loss.prediction = resolve(experiment, setting.get("prediction", experiment.model_name));
    loss.target = resolve(experiment, setting.get("target", "label"));
    loss.position =
        std::max(position_of(objective.model, loss.prediction), position_of(objective.model, loss.target));
    try {
      fit_loss(loss, type_of(loss.prediction), type_of(loss.target));
    } catch (const Error& failure) {
      const Operation* producer = objective.model.producer_of(loss.prediction.name);
      throw failure
          .within(fmt::format("loss '{}' of {} against '{}'", loss.name,
                              producer == nullptr ? loss.prediction.name : producer->label,
                              setting.at("target").text()))
          .at(setting.where());
    }
    for (const Dataset* data : {&objective.data, &experiment.test}) {
      const Field* labels = loss.target.is_field ? data->find(loss.target.name) : nullptr;
      if (labels != nullptr) check_labels(loss, *labels, objective.model.operations.at(loss.position).label);
    }
    warn_of_double_softmax(experiment, loss);
    objective.losses.push_back(loss);
  }
}

}  // namespace baton
