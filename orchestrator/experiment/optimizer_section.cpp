// A phase's optimizers, their groups of parameters, and the schedule of each.
#include "baton/engine/model/fine_tuning.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// An `optimizer` setting, and the models that have it.
struct SharedOptimizer {
  Setting* setting = nullptr;
  std::vector<size_t> parts;
};

/// Those of one model, its losses' adapters included, as the model itself names them.
Names parameters_of(size_t part, const OptimizerGroups& optimizers, const Model& joined) {
  Names names;
  for (const auto& [name, weight] : joined.weights) {
    if (weight.role == Role::parameter && optimizers.model_of(name) == part)
      names.push_back(name.substr(optimizers.groups[part].prefix.size()));
  }
  return names;
}

/// For each parameter that any of the `groups` matches, the last that does.
std::map<std::string, Setting*> assign_groups(Setting& groups, const Names& parameters) {
  std::map<std::string, Setting*> group_of;
  for (Setting& group : groups.items()) {
    group.allow({"match", "lr", "weight_decay"});
    if (group.find("lr") == nullptr && group.find("weight_decay") == nullptr)
      throw group.fault(Code::key, "a group needs 'lr' or 'weight_decay'");
    // Checked here, since later groups may leave it no parameter.
    for (const char* key : {"lr", "weight_decay"}) {
      if (const Setting* value = group.find(key)) value->number(kNonNegative);
    }
    for (const std::string& name : matching_names(group.at("match"), parameters)) group_of[name] = &group;
  }
  return group_of;
}

void add_groups(OptimizerGroups& optimizers, const SharedOptimizer& shared, const Model& joined) {
  Setting* groups = shared.setting->find("groups");
  if (groups == nullptr) return;
  // A pattern need only match in one of the models.
  Names parameters;
  for (const size_t part : shared.parts)
    std::ranges::copy(parameters_of(part, optimizers, joined), std::back_inserter(parameters));
  const std::map<std::string, Setting*> group_of = assign_groups(*groups, parameters);
  for (const size_t part : shared.parts) {
    for (Setting& setting : groups->items()) {
      OptimizerGroups::Group group = optimizers.groups[part];
      if (const Setting* rate = setting.find("lr")) group.optimizer.rate = rate->number(kNonNegative);
      if (const Setting* decay = setting.find("weight_decay"))
        group.optimizer.weight_decay = decay->number(kNonNegative);
      for (const std::string& name : parameters_of(part, optimizers, joined)) {
        const auto found = group_of.find(name);
        if (found != group_of.end() && found->second == &setting)
          group.parameters.insert(group.prefix + name);
      }
      if (!group.parameters.empty()) optimizers.groups.push_back(std::move(group));
    }
  }
}

}  // namespace

void read_optimizers(Experiment& experiment, Training& training, Setting& phase) {
  const std::vector<Part>& parts = experiment.objective.parts;
  Setting& train = phase.at("train");
  std::vector<SharedOptimizer> settings;
  training.optimizers.groups.clear();
  for (size_t part = 0; part < parts.size(); ++part) {
    Setting* setting = model_key(experiment, phase, parts[part], "optimizer");
    if (setting == nullptr) setting = &train.get("optimizer", "adam");
    training.optimizers.groups.push_back({parts[part].prefix, read_optimizer(*setting, {"groups"})});
    auto shared = std::ranges::find(settings, setting, &SharedOptimizer::setting);
    if (shared == settings.end()) shared = settings.insert(shared, {setting});
    shared->parts.push_back(part);
  }
  for (const SharedOptimizer& shared : settings)
    add_groups(training.optimizers, shared, experiment.objective.model);
  for (const OptimizerGroups::Group& group : training.optimizers.groups) {
    training.schedules.push_back(read_schedule(train.get("lr_schedule", "constant"), group.optimizer.rate,
                                               training.steps, training.batching.steps_per_epoch()));
    const Schedule& schedule = training.schedules.back();
    if (group.is_whole_model() || schedule.min_rate <= schedule.base_rate) continue;
    experiment.warnings.push_back(
        {train.at("lr_schedule").at("min_lr").where(),
         fmt::format("'min_lr' is above the 'lr' of the group of '{}', so that group's rate will rise",
                     *group.parameters.begin())});
  }
}

}  // namespace baton
