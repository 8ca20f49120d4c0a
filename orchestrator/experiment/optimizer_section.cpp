// A phase's optimizers, their groups of parameters, and the schedule of each.
#include <cmath>

#include "baton/engine/data/arrays/array_file.h"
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

/// An entry of `groups`.
struct StatedGroup {
  std::optional<double> rate;
  std::optional<double> weight_decay;
  /// Those that it matches, and no later group does.
  std::set<std::string> names;
};

std::vector<StatedGroup> read_groups(Setting& list, const Names& parameters) {
  std::vector<StatedGroup> groups;
  for (Setting& setting : list.items()) {
    setting.allow({"match", "lr", "weight_decay"});
    StatedGroup group;
    if (const Setting* rate = setting.find("lr")) group.rate = rate->number(kNonNegative);
    if (const Setting* decay = setting.find("weight_decay")) group.weight_decay = decay->number(kNonNegative);
    if (!group.rate && !group.weight_decay)
      throw setting.fault(Code::key, "a group needs 'lr' or 'weight_decay'");
    for (const std::string& name : matching_names(setting.at("match"), parameters)) {
      for (StatedGroup& earlier : groups) earlier.names.erase(name);
      group.names.insert(name);
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

/// Returns for each group that it adds the number of its entry in `groups`, from 1.
Ints add_groups(OptimizerGroups& optimizers, const SharedOptimizer& shared, const Model& joined) {
  Setting* list = shared.setting->find("groups");
  if (list == nullptr) return {};
  // A pattern need only match in one of the models.
  Names all;
  std::map<size_t, Names> by_part;
  for (const size_t part : shared.parts) {
    by_part[part] = parameters_of(part, optimizers, joined);
    std::ranges::copy(by_part[part], std::back_inserter(all));
  }
  const std::vector<StatedGroup> stated_groups = read_groups(*list, all);
  Ints entries;
  for (const auto& [part, names] : by_part) {
    for (const StatedGroup& stated : stated_groups) {
      OptimizerGroups::Group group = optimizers.groups[part];
      group.optimizer.rate = stated.rate.value_or(group.optimizer.rate);
      group.optimizer.weight_decay = stated.weight_decay.value_or(group.optimizer.weight_decay);
      for (const std::string& name : names) {
        if (stated.names.contains(name)) group.parameters.insert(group.prefix + name);
      }
      if (group.parameters.empty()) continue;
      optimizers.groups.push_back(std::move(group));
      entries.push_back(1 + (&stated - stated_groups.data()));
    }
  }
  return entries;
}

/// One column of a schedule's table. A file with a single column has it for all groups.
std::vector<float> read_factors(Setting& setting, const std::filesystem::path& folder, int64_t steps,
                                int64_t groups, int64_t column) {
  const std::filesystem::path file = read_path(setting, folder);
  Tensor table;
  try {
    table = read_array(file).values;
  } catch (const Error& failure) {
    throw failure.at(setting.where());
  }
  const Shape& shape = table.shape();
  const int64_t columns = shape.size() == 2 ? shape[1] : 1;
  if (shape.empty() || shape.size() > 2 || shape[0] < steps)
    throw setting.fault(Code::shape, "{} is {}, but the schedule needs a row for each of {} steps",
                        file.string(), to_string(shape), steps);
  if (columns != 1 && columns != 1 + groups)
    throw setting
        .fault(Code::shape, "{} has {} columns, but must have 1, or one more than the {} entries of 'groups'",
               file.string(), columns, groups)
        .hint("the first column is for the parameters that are in no group");
  std::vector<float> factors;
  for (int64_t step = 0; step < steps; ++step) {
    const double factor = table.at((step * columns) + std::min(column, columns - 1));
    if (!std::isfinite(factor) || factor < 0)
      throw setting.fault(Code::data, "{} has {} for step {}, but a factor on the rate is a number from 0 on",
                          file.string(), factor, step + 1);
    factors.push_back(static_cast<float>(factor));
  }
  return factors;
}

}  // namespace

void read_parameter_groups(const Experiment& experiment, Setting& setting, OptimizerGroups& optimizers) {
  const Optimizer common = optimizers.groups.at(0).optimizer;
  optimizers.groups.clear();
  SharedOptimizer shared{&setting};
  for (const Part& part : experiment.objective.parts) {
    shared.parts.push_back(optimizers.groups.size());
    optimizers.groups.push_back({part.prefix, common});
  }
  add_groups(optimizers, shared, experiment.objective.model);
}

void read_optimizers(Experiment& experiment, Training& training, Setting& phase,
                     const std::filesystem::path& folder) {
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
  Ints columns(parts.size(), 0);
  int64_t most_groups = 0;
  for (const SharedOptimizer& shared : settings) {
    if (Setting* list = shared.setting->find("groups"))
      most_groups = std::max<int64_t>(most_groups, std::ssize(list->items()));
    std::ranges::copy(add_groups(training.optimizers, shared, experiment.objective.model),
                      std::back_inserter(columns));
  }
  for (const OptimizerGroups::Group& group : training.optimizers.groups) {
    training.schedules.push_back(read_schedule(train.get("lr_schedule", "constant"), group.optimizer.rate,
                                               training.steps, training.batching.steps_per_epoch()));
    Schedule& schedule = training.schedules.back();
    if (schedule.kind == Schedule::Kind::table)
      schedule.factors = read_factors(train.at("lr_schedule").at("file"), folder, training.steps, most_groups,
                                      columns[training.schedules.size() - 1]);
    if (group.is_whole_model() || schedule.min_rate <= schedule.base_rate) continue;
    experiment.warnings.push_back(
        {train.at("lr_schedule").at("min_lr").where(),
         fmt::format("'min_lr' is above the 'lr' of the group of '{}', so that group's rate will rise",
                     *group.parameters.begin())});
  }
}

}  // namespace baton
