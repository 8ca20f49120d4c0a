// The keys of the `clients` section that say how the clients' weights are corrected and combined.
#include <algorithm>
#include <cmath>

#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// The defaults are Flower's.
ServerOptimizer read_server_optimizer(Setting& setting) {
  const std::string type = setting.type({"sgd", "adam", "adamw", "yogi"});
  ServerOptimizer server;
  if (type == "sgd") setting.get("lr", 1);
  if (type == "adam" || type == "yogi") {
    const bool is_yogi = type == "yogi";
    server.kind = is_yogi ? ServerOptimizer::Kind::fed_yogi : ServerOptimizer::Kind::fed_adam;
    setting.get("lr", is_yogi ? 0.01 : 0.1);
    setting.get("betas", Setting::list({0.9, 0.99}));
    setting.get("eps", 1e-3);
  }
  // Yogi has Adam's keys.
  if (type == "yogi") setting.at("type").assign("adam");
  server.optimizers.groups = {{.optimizer = read_optimizer(setting, {"groups"})}};
  setting.at("type").assign(type);
  return server;
}

void read_combination(Setting& setting, AggregationRule& rule) {
  const Names kinds = {"mean", "median", "trimmed_mean", "supplied"};
  rule.kind =
      static_cast<AggregationRule::Kind>(std::ranges::find(kinds, setting.type(kinds)) - kinds.begin());
  const bool is_trimmed = rule.kind == AggregationRule::Kind::trimmed_mean;
  setting.allow(is_trimmed ? Names{"type", "trim"} : Names{"type"});
  if (is_trimmed) rule.trim = setting.get("trim", 0.2).number({.low = 0, .high = 0.5, .high_open = true});
}

void refuse_where_meaningless(Setting& section, const Clients& clients) {
  const AggregationRule& rule = clients.aggregation;
  const std::map<std::string, bool> is_used = {{"proximal", clients.correction.proximal > 0},
                                               {"control_variates", rule.has_variates},
                                               {"server_optimizer", rule.server_optimizer.has_value()},
                                               {"aggregate", rule.kind != AggregationRule::Kind::mean},
                                               {"buffer", clients.buffer > 0}};
  for (const auto& [key, is_on] : is_used) {
    if (!is_on || (clients.scheme != Clients::Scheme::relay && !clients.are_in_lock_step())) continue;
    throw section.at(key)
        .fault(Code::value,
               "'{}' is for clients that train apart and are then combined, which those of '{}' are not", key,
               section.at("scheme").text())
        .hint("use the scheme fedavg, splitfed_v1 or splitfed_v2");
  }
  if (clients.buffer == 0) return;
  if (clients.take_turns())
    throw section.at("buffer").fault(
        Code::value,
        "'buffer' is for clients that train at the same time, but those of 'splitfed_v2' take turns");
  if (rule.has_variates)
    throw section.at("buffer").fault(Code::value,
                                     "'control_variates' need every client of a round to start from the same "
                                     "weights, which 'buffer' gives up");
}

void warn_if_nothing_is_trimmed(Experiment& experiment) {
  const Clients& clients = *experiment.clients;
  const AggregationRule& rule = clients.aggregation;
  const bool is_median = rule.kind == AggregationRule::Kind::median;
  if (!is_median && rule.kind != AggregationRule::Kind::trimmed_mean) return;
  // Sites that have yet to come count too.
  const int64_t chosen = std::llround(clients.fraction * static_cast<double>(clients.members.size()));
  const int64_t uploads = clients.buffer > 0 ? clients.buffer : chosen;
  if (is_median ? uploads > 2 : rule.trim * static_cast<double>(uploads) >= 1) return;
  experiment.warnings.push_back(
      {experiment.document.at("clients").at("aggregate").where(),
       fmt::format(
           "with {} client(s) in a round, this 'aggregate' leaves out none, and so guards against none. "
           "The median needs 3, and the trimmed mean 1 / trim",
           uploads)});
}

}  // namespace

void read_rule(Setting& section, Clients& clients) {
  AggregationRule& rule = clients.aggregation;
  if (const Setting* proximal = section.find("proximal"))
    clients.correction.proximal = proximal->number(kNonNegative);
  if (const Setting* variates = section.find("control_variates")) rule.has_variates = variates->boolean();
  clients.correction.has_variates = rule.has_variates;
  if (Setting* optimizer = section.find("server_optimizer"))
    rule.server_optimizer = read_server_optimizer(*optimizer);
  if (Setting* combination = section.find("aggregate")) read_combination(*combination, rule);
  refuse_where_meaningless(section, clients);
}

void complete_rule(Experiment& experiment) {
  if (!experiment.clients) return;
  warn_if_nothing_is_trimmed(experiment);
  if (std::optional<ServerOptimizer>& server = experiment.clients->aggregation.server_optimizer)
    read_parameter_groups(experiment, experiment.document.at("clients").at("server_optimizer"),
                          server->optimizers);
  if (!experiment.clients->correction.is_on()) return;
  const bool has_variates = experiment.clients->correction.has_variates;
  const Setting& key = experiment.document.at("clients").at(has_variates ? "control_variates" : "proximal");
  const auto is_plain = [](const OptimizerGroups::Group& group) { return group.optimizer.slots().empty(); };
  for (const Phase& phase : experiment.phases) {
    if (phase.training.updates_per_layer)
      throw key.fault(
          Code::value,
          "'{}' changes each gradient after the step, but 'update: per_layer' has applied it by then",
          key.key());
    if (has_variates && !std::ranges::all_of(phase.training.optimizers.groups, is_plain))
      throw key
          .fault(Code::value,
                 "'control_variates' are worked out from how far plain SGD has moved the weights, so the "
                 "clients' optimizer must be 'sgd' without momentum")
          .hint("momentum or Adam can go into 'server_optimizer'");
  }
}

}  // namespace baton
