// `baton check`: everything that can be said about an experiment without starting an agent.
#include <algorithm>
#include <cmath>

#include "baton/engine/base/units.h"
#include "baton/orchestrator/cli/account_tables.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/console.h"
#include "baton/orchestrator/cli/privacy_statement.h"
#include "baton/orchestrator/cli/storage_table.h"
#include "baton/orchestrator/monitor/table.h"
#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/placer.h"

namespace baton {
namespace {

void print_clients(const Clients& clients) {
  Ints samples;
  for (const Client& client : clients.members) samples.push_back(client.samples[kTraining]);
  fmt::print(
      "Clients: {} in '{}', {} in each round, with {} to {} training samples. Figures for a step are one "
      "client's.\n",
      clients.members.size(), clients.group, clients.chosen(), format_count(std::ranges::min(samples)),
      format_count(std::ranges::max(samples)));
}

void print_data(const RunSchedule& schedule) {
  const Experiment& experiment = schedule.experiment();
  const int64_t held_out = experiment.validation.samples();
  fmt::print("Data: {} training{} and {} test samples\n", format_count(experiment.objective.data.samples()),
             held_out > 0 ? fmt::format(", {} validation", format_count(held_out)) : "",
             format_count(experiment.test.samples()));
  std::vector<Names> rows;
  for (const Field& field : experiment.objective.data.fields)
    rows.push_back({field.name, to_string(field.values.type()), field.file});
  print_table("lll", rows);
  for (const Field& field : experiment.objective.data.fields) {
    const Encoding& encoding = field.encoding;
    if (!encoding.names.empty() && encoding.kind != Encoding::Kind::text)
      fmt::print("{} classes: {}\n", encoding.names.size(), quoted_list(encoding.names));
    if (!encoding.names.empty() && encoding.kind == Encoding::Kind::text && field.name == kLabelField)
      fmt::print("{} characters\n", encoding.names.size());
    rows.clear();
    constexpr size_t kMostColumns = 200;
    for (const Column& column :
         std::span(encoding.columns).first(std::min(kMostColumns, encoding.columns.size()))) {
      std::string coding =
          fmt::format("numbers, with mean {:.4g} and deviation {:.4g}", column.mean, column.deviation);
      if (encoding.has_own_statistics) coding = "numbers, with each owner's own mean and deviation";
      rows.push_back({column.name, column.categories.empty() ? coding : quoted_list(column.categories, 8)});
    }
    if (encoding.columns.size() > kMostColumns)
      rows.push_back({fmt::format("and {} more", encoding.columns.size() - kMostColumns), ""});
    if (!rows.empty()) print_table("ll", rows);
  }
  if (experiment.clients) print_clients(*experiment.clients);
  print_chat_sample(experiment);
}

void print_training(const Phase& phase) {
  const Training& training = phase.training;
  fmt::print("\n{}: {} steps over {} epoch(s), in batches of {} as {} micro-batch(es)\n",
             phase.name.empty() ? "Training" : fmt::format("Phase '{}'", phase.name),
             format_count(training.steps), phase.epochs(), training.batching.batch_size,
             training.micro_batches);
  for (const Loss& loss : phase.objective.losses) {
    // With more, the experiment has a warning of it.
    if (loss.couples_samples() && training.micro_batches == 1)
      fmt::print(
          "The loss '{}' compares the samples of a micro-batch with each other, so their number changes "
          "it.\n",
          loss.name);
    if (loss.is_cached)
      fmt::print("The loss '{}' takes its target from a cache {}.\n", loss.name,
                 phase.cache.spills ? "on disk" : "in memory");
    if (const LossAdapter* adapter = loss.adapter())
      fmt::print("The loss '{}' trains an adapter from {} to {} features, which is not exported.\n",
                 loss.name, adapter->shape[1], adapter->shape[0]);
  }
}

void print_buckets(const Segment& segment) {
  const auto buckets = segment.lengths[kTraining].buckets(segment.phase->training.batching.size_of(1));
  if (buckets[0] > 0)
    fmt::print("Each batch is padded to the least of these lengths that holds it: {}.\n",
               to_string(Ints(buckets.rbegin(), buckets.rend())));
}

/// Each parameter counts for the first layer that reads it.
Ints parameters_by_layer(const Model& model) {
  Ints counts(model.layers.size());
  std::set<std::string> seen;
  size_t layer = 0;
  for (int position = 0; position < std::ssize(model.operations); ++position) {
    while (position >= model.layers[layer].end) ++layer;
    for (const std::string& name : model.operations[position].inputs) {
      const auto found = model.weights.find(name);
      if (found == model.weights.end() || found->second.role != Role::parameter || !seen.insert(name).second)
        continue;
      counts[layer] += found->second.value.elements();
    }
  }
  return counts;
}

/// The last layer of each row. A long model is shown as runs of layers: within each share of the work, the
/// run ends where the least crosses.
std::vector<size_t> row_ends(const std::vector<Piece>& costs, double total) {
  constexpr size_t kMostRows = 40;
  constexpr double kShares = 24;
  std::map<int64_t, size_t> best;
  double done = 0;
  for (size_t i = 0; i + 1 < costs.size(); ++i) {
    done += costs[i].operations;
    const auto share = costs.size() <= kMostRows
                           ? static_cast<int64_t>(i)
                           : static_cast<int64_t>(kShares * done / std::max(total, 1.0));
    if (costs.size() > kMostRows && (done == 0 || costs[i].crossing_bytes == 0)) continue;
    size_t& chosen = best.try_emplace(share, i).first->second;
    if (costs[i].crossing_bytes < costs[chosen].crossing_bytes) chosen = i;
  }
  std::vector<size_t> ends;
  for (const auto& entry : best) ends.push_back(entry.second);
  ends.push_back(costs.size() - 1);
  return ends;
}

std::vector<Piece> by_layer(const Model& model, const Costs& costs) {
  std::vector<Piece> layers(model.layers.size());
  for (const Piece& piece : costs.pieces) {
    Piece& layer =
        layers[std::ranges::lower_bound(model.layers, piece.end, {}, &Layer::end) - model.layers.begin()];
    layer.operations += piece.operations;
    layer.crossing_bytes = piece.forward_bytes + piece.backward_bytes;
  }
  return layers;
}

void print_model_size(const Objective& objective, double operations) {
  int64_t frozen = 0;
  for (const auto& [name, weight] : objective.model.weights) {
    if (weight.role == Role::frozen) frozen += weight.value.elements();
  }
  fmt::print("\nModel {}: {} parameters{}, {:.3g} GFLOP a step.\n", quoted_list(names_of(objective.parts)),
             format_count(objective.model.parameter_count()),
             frozen > 0 ? fmt::format(" to train and {} frozen", format_count(frozen)) : "",
             operations / 1e9);
}

void print_layers(const Segment& segment, const Costs& pieces) {
  const Objective& objective = segment.phase->objective;
  const Model& model = objective.model;
  const Graph& step = segment.graphs[0];
  Builder builder(step.lanes);
  std::map<std::string, Value> averages;
  Lowering lowering = objective.lower(builder, Mode::evaluation, averages);
  const std::vector<Piece> costs = by_layer(model, pieces);
  const Ints parameters = parameters_by_layer(model);
  double total = 0;
  for (const Piece& cost : costs) total += cost.operations;

  print_model_size(objective, total);
  const std::vector<size_t> ends = row_ends(costs, total);
  if (ends.size() == costs.size()) {
    fmt::print("A cut is legal after any layer but the last.\n");
  } else {
    fmt::print(
        "A cut is legal after any of its {} layers or nodes but the last. These are good ones; each row "
        "counts all since the row before.\n",
        format_count(std::ssize(costs)));
  }
  std::vector<Names> rows = {
      {"layer", "type", "output", "parameters", "work", "a cut after it moves, each step"}};
  size_t next = 0;
  for (const size_t end : ends) {
    int64_t count = 0;
    double operations = 0;
    for (; next <= end; ++next) {
      count += parameters[next];
      operations += costs[next].operations;
    }
    const Layer& layer = model.layers[end];
    rows.push_back({layer.name, layer.type, to_string(lowering.value(layer.output).shape()),
                    count > 0 ? format_count(count) : "", fmt::format("{:.1f}%", 100 * operations / total),
                    next < costs.size() ? format_bytes(costs[end].crossing_bytes) : ""});
  }
  print_table("lllrrr", rows);
}

void print_stages(const Experiment& experiment, const Deployment& deployment) {
  fmt::print("\nStages{}:\n",
             placement_is_open(experiment)
                 ? ", if all devices and links were ordinary ones ('baton plan' measures them)"
                 : "");
  std::vector<Names> rows = {{"stage", "device", "layers", "the device's memory", ""}};
  for (int index = 0; index < std::ssize(deployment.placement); ++index) {
    for (const std::string& device : deployment.placement[index].devices()) {
      rows.push_back(
          {std::to_string(index), device,
           describe_stage(experiment.objective.model, deployment.placement, index),
           "about " + format_bytes(static_cast<double>(deployment.forecast.devices.at(device).bytes)),
           deployment.program_on(index, device).streams_frozen ? "reads its frozen weights from disk" : ""});
    }
  }
  print_table("lllrl", rows);
}

void advise_on_micro_batches(const Experiment& experiment, const Phase& phase, const Deployment& deployment) {
  // A stage without a backward pass works ahead by whole steps.
  const auto in_step = std::ranges::count_if(deployment.stages, [](const StageProgram& stage) {
    return std::ranges::any_of(stage.graphs[0].outputs, &Output::updates_state);
  });
  if (experiment.clients || phase.training.is_async || deployment.devices().size() < 2 ||
      phase.training.micro_batches >= in_step)
    return;
  fmt::print(
      "\nWith {} micro-batch(es), the {} stages mostly take turns. Set train.micro_batches to {} or more "
      "to keep them busy.\n",
      phase.training.micro_batches, in_step, in_step);
}

}  // namespace

int check_command(const ExperimentFile& file, bool json) {
  Console console;
  const ScheduledExperiment scheduled(file.read(console), RunSchedule::Purpose::training, console);
  const Experiment& experiment = scheduled.experiment;
  if (!json) print_data(scheduled.schedule);
  const Fleet unmeasured;
  const Situation situation{listed_offers(experiment), unmeasured};
  Placement last_placement;
  const auto deployment_of = [&](const Segment& segment) {
    const Placer placer(experiment, segment, scheduled.catalog);
    const bool is_shown = !json && !segment.fills_cache;
    if (is_shown) {
      print_training(*segment.phase);
      print_buckets(segment);
      print_layers(segment, placer.costs());
    }
    // The plan is fitted once more, for the memory that the agents will count in place of an estimate.
    const Placement placement = placer.plan(situation, true).value_or(Deployment{}).placement;
    Deployment deployment = placer.fit(placement, situation, true).value_or(Deployment{});
    if (is_shown) {
      print_stages(experiment, deployment);
      print_storage(storage_as_json(storage_of(experiment, *segment.phase, deployment, situation.offers)));
      advise_on_micro_batches(experiment, *segment.phase, deployment);
    }
    last_placement = deployment.placement;
    return deployment;
  };
  const Account account = account_of(scheduled.schedule, deployment_of, situation.offers);
  if (json) {
    fmt::print("{}\n", account_as_json(experiment, last_placement, account));
  } else {
    print_account(experiment, last_placement, account);
    print_privacy_statement(experiment, account);
  }
  return 0;
}

}  // namespace baton
