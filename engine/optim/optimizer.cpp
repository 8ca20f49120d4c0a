#include "baton/engine/optim/optimizer.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/setting.h"
#include "baton/engine/optim/steps.h"

namespace baton {

Names Optimizer::slots() const {
  if (kind != Kind::sgd) return {"exp_avg", "exp_avg_sq"};
  return momentum == 0 ? Names{} : Names{"momentum"};
}

Names Optimizer::state_names(const std::string& parameter) const {
  Names names = slots();
  names.emplace_back("updates");
  for (std::string& name : names) name = parameter + "/" + name;
  return names;
}

size_t OptimizerGroups::model_of(std::string_view parameter) const {
  const auto found =
      std::ranges::find_if(groups, [&](const Group& group) { return parameter.starts_with(group.prefix); });
  BATON_CHECK(found != groups.end());
  return found - groups.begin();
}

size_t OptimizerGroups::index_of(std::string_view parameter) const {
  const auto found =
      std::ranges::find_if(groups, [&](const Group& group) { return group.parameters.contains(parameter); });
  return found == groups.end() ? model_of(parameter) : static_cast<size_t>(found - groups.begin());
}

double OptimizerGroups::highest_rate(size_t model, const std::vector<double>& rates) const {
  double highest = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[i].prefix == groups[model].prefix) highest = std::max(highest, rates.at(i));
  }
  return highest;
}

Optimizer read_optimizer(Setting& setting, const Names& other_keys) {
  const auto allow = [&](Names keys) {
    keys.insert(keys.end(), other_keys.begin(), other_keys.end());
    setting.allow(keys);
  };
  Optimizer optimizer;
  const std::string type = setting.type({"sgd", "adam", "adamw"});
  if (type == "sgd") {
    allow({"type", "lr", "weight_decay", "momentum", "dampening", "nesterov"});
    optimizer.momentum = setting.get("momentum", 0).number(kBelowOne);
    optimizer.dampening = setting.get("dampening", 0).number(kFraction);
    optimizer.nesterov = setting.get("nesterov", false).boolean();
    if (optimizer.nesterov && (optimizer.momentum == 0 || optimizer.dampening != 0)) {
      throw setting.at("nesterov")
          .fault(Code::value, "nesterov needs a momentum and no dampening, but they are {} and {}",
                 optimizer.momentum, optimizer.dampening);
    }
  } else {
    allow({"type", "lr", "weight_decay", "betas", "eps"});
    optimizer.kind = type == "adam" ? Optimizer::Kind::adam : Optimizer::Kind::adamw;
    Setting& betas = setting.get("betas", Setting::list({optimizer.beta1, optimizer.beta2}));
    if (betas.items().size() != 2)
      throw betas.fault(Code::value, "'betas' must be two numbers, such as [0.9, 0.999]");
    optimizer.beta1 = betas.items().front().number(kBelowOne);
    optimizer.beta2 = betas.items().back().number(kBelowOne);
    optimizer.epsilon = setting.get("eps", optimizer.epsilon).number(kPositive);
  }
  optimizer.rate = setting.get("lr", optimizer.rate).number(kNonNegative);
  optimizer.weight_decay = setting.get("weight_decay", type == "adamw" ? 0.01 : 0.0).number(kNonNegative);
  return optimizer;
}

double total_norm(const SquaredNorms& norms) {
  double sum = 0;
  for (const auto& entry : norms) sum += entry.second;
  return std::sqrt(sum);
}

float clip_scale(double total_norm, double clip_norm) { return clipping_factor(total_norm, clip_norm); }

std::vector<GroupUpdate> group_updates(const OptimizerGroups& optimizers, const std::vector<double>& rates,
                                       const SquaredNorms& norms, double clip_norm) {
  std::vector<double> squares(optimizers.groups.size());
  for (const auto& [name, squared] : norms) squares[optimizers.model_of(name)] += squared;
  std::vector<GroupUpdate> updates;
  for (size_t i = 0; i < squares.size(); ++i) {
    const OptimizerGroups::Group& group = optimizers.groups[i];
    const size_t model = group.is_whole_model() ? i : optimizers.model_of(*group.parameters.begin());
    updates.push_back({rates.at(i), clip_scale(std::sqrt(squares[model]), clip_norm)});
  }
  return updates;
}

}  // namespace baton
