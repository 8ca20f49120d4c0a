// The `privacy` section. Whatever would void its guarantee is an error, and never a warning.
#include <algorithm>
#include <cmath>

#include "baton/engine/data/data_block.h"
#include "baton/engine/data/tables/table_keys.h"
#include "baton/orchestrator/experiment/exposures.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

Setting* dp_setting(Experiment& experiment) {
  Setting* section = experiment.document.find("privacy");
  return section == nullptr ? nullptr : section->allow({"dp", "secure_aggregation"}).find("dp");
}

Error voided(const Setting& dp, std::string_view why) {
  return error(Code::value, "differential privacy cannot be had, since {}", why).at(dp.key_where());
}

/// Returns how many units there are.
int64_t read_unit(Experiment& experiment, Setting& dp, DifferentialPrivacy& privacy) {
  const std::optional<Clients>& clients = experiment.clients;
  for (const Phase& phase : experiment.phases)
    privacy.phases.push_back(
        {phase.training.steps, clients ? clients->round_steps(phase.training.batching) : 1});
  if (dp.get("unit", "sample").choice({"sample", "client"}) == "client") {
    if (!clients)
      throw voided(dp, "its unit is the client, and there are no clients").hint("write 'unit: sample'");
    privacy.unit = DifferentialPrivacy::Unit::client;
    privacy.exposures = {{{.chance = clients->fraction}}};
    privacy.expected = clients->fraction * static_cast<double>(clients->members.size());
    return std::ssize(clients->members);
  }
  const Batching& batching = experiment.phases[0].training.batching;
  for (const Phase& phase : experiment.phases) {
    if (phase.training.batching.batch_size != batching.batch_size)
      throw voided(dp, "the phases differ in their 'batch_size', and the accountant takes one");
  }
  privacy.expected = static_cast<double>(batching.size_of(1));
  privacy.exposures = {{{.chance = privacy.expected / static_cast<double>(batching.samples)}}};
  if (clients) {
    note_client_sizes(experiment);
    privacy.exposures = first_exposures(experiment);
  }
  return experiment.objective.data.samples();
}

void stop_at_budget(Experiment& experiment, Setting& dp, const DifferentialPrivacy& privacy, double epsilon) {
  const int64_t wanted = privacy.releases_until(experiment.steps());
  const int64_t affordable = privacy.affordable(wanted, epsilon);
  if (affordable == wanted) return;
  Phase& last = experiment.phases.back();
  const int64_t left = affordable - privacy.releases_until(last.earlier_steps);
  const std::string_view what = experiment.clients ? "round" : "step";
  if (left <= 0)
    throw dp.at("epsilon")
        .fault(Code::value, "with this noise, an epsilon of {} is spent after {} {}(s)", epsilon, affordable,
               what)
        .hint("leave 'noise_multiplier' out, and Baton finds the one that lasts");
  last.training.steps = left * privacy.phases.back().steps_of_release;
  experiment.warnings.push_back(
      {dp.at("epsilon").where(),
       fmt::format("the budget is spent after {} of the {} {}s, so the run stops there", affordable, wanted,
                   what)});
}

void read_noise(Experiment& experiment, Setting& dp, DifferentialPrivacy& privacy) {
  const Setting* budget = dp.find("epsilon");
  if (budget == nullptr && dp.find("noise_multiplier") == nullptr)
    throw error(Code::key, "'dp' needs an 'epsilon' or a 'noise_multiplier'").at(dp.key_where());
  const double epsilon = budget == nullptr ? 0 : budget->number({.low = 0.01, .high = 1000});
  if (dp.find("noise_multiplier") == nullptr) {
    const double least = privacy.least_noise_for(privacy.releases_until(experiment.steps()), epsilon);
    // The run's folder keeps it, so that no other machine's rounding and no greater length can change it.
    dp.get("noise_multiplier", std::ceil(least * 1e4) / 1e4);
  }
  privacy.noise_multiplier = dp.at("noise_multiplier").number({.low = 1e-12, .high = 1e6});
  if (budget != nullptr) {
    privacy.budget = epsilon;
    stop_at_budget(experiment, dp, privacy, epsilon);
  }
}

void work_out_costs(const Experiment& experiment, DifferentialPrivacy& privacy) {
  privacy.paid_releases = privacy.releases_until(experiment.steps());
  if (experiment.clients && privacy.is_of_samples()) {
    privacy.exposures = true_exposures(experiment);
    if (privacy.budget) privacy.paid_releases = privacy.affordable(privacy.paid_releases, *privacy.budget);
  }
  constexpr int64_t kPoints = 10;
  privacy.epsilons[0] = 0;
  for (int64_t point = 1; point <= kPoints; ++point) {
    const int64_t releases = std::min(privacy.paid_releases,
                                      privacy.releases_until(ceil_div(experiment.steps() * point, kPoints)));
    if (!privacy.epsilons.contains(releases)) privacy.epsilons[releases] = privacy.cost_of(releases);
  }
}

/// What is learned from all samples changes every sample's input, and travels with the model.
void refuse_learned_preparation(const Experiment& experiment, Setting& block, const Setting& dp) {
  Setting& source = block.at("train");
  if (source.find("csv") == nullptr) {
    if (!learned_fields(block).empty())
      throw voided(dp, "the names of the classes or characters would be taken from the training data")
          .hint("list them under the data block's 'classes'");
    return;
  }
  const Names stated = listed(source, "categories");
  const Standardizing standardizing = read_standardizing(source).value_or(Standardizing::own);
  const bool has_text_only = source.find("text") != nullptr;
  if (!has_text_only && standardizing != Standardizing::stated && standardizing != Standardizing::none)
    throw voided(dp, "the table's means and deviations would be taken from the training data")
        .hint("state public ones, as standardize: {age: {mean: 50, std: 15}}, or write 'standardize: none'");
  const Setting* owner = block.find("device");
  for (const Field& field : experiment.objective.data.fields) {
    if (owner != nullptr && field.owner != owner->text()) continue;
    if (field.name == kLabelField && !field.encoding.names.empty() && block.find("classes") == nullptr)
      throw voided(dp, "the names of the classes would be taken from the training data")
          .hint("list them under the data block's 'classes'");
    for (const Column& column : field.encoding.columns) {
      const Setting* values = source.find("categories");
      const bool is_stated =
          values != nullptr && values->is_map() && std::ranges::count(stated, column.name) > 0;
      if (!column.categories.empty() && !is_stated)
        throw voided(dp, fmt::format("the values of the column '{}' would be taken from the training data",
                                     column.name))
            .hint(fmt::format("list them, as categories: {{{}: [...]}}", column.name));
    }
  }
}

void refuse_counted_weights(const Experiment& experiment, const Setting& dp) {
  for (const auto& [path, setting] : scalars_of(experiment.document)) {
    if (path.ends_with(".class_weights") && setting->text() == "balanced")
      throw voided(dp, "'balanced' weights are counted in the training data").hint("list the weights");
  }
}

std::string why_replays_differ(const Experiment& experiment) {
  if (experiment.clients && experiment.clients->take_turns())
    return "a client that is dropped changes the gradients of those after it";
  if (experiment.clients && experiment.clients->sums_securely())
    return "under secure aggregation a client may lose its optimizer's state";
  if (!experiment.codecs.activations.is_lossless() || !experiment.codecs.gradients.is_lossless())
    return "lossy links round by where the model is cut";
  for (const Device& device : experiment.devices) {
    if (device.is_browser()) return fmt::format("the browser of '{}' may round in its own way", device.name);
    if (device.backend != "cpu")
      return fmt::format("the back end '{}' of '{}' rounds in its own way", device.backend, device.name);
  }
  if (std::ranges::any_of(experiment.objective.data.fields, &Field::is_supplied))
    return "a program supplies the samples, and might give others";
  const auto is_noisy = [](const Operation& operation) { return operation.noise > 0; };
  if (std::ranges::any_of(experiment.objective.model.operations, is_noisy))
    return "a 'noise' layer draws from a secret that its device may lose";
  return "";
}

/// Scores get no noise. So they are taken only on files that are apart from the training data, and have no
/// owner.
void withhold_scores(Experiment& experiment, Setting& dp) {
  if (const Setting* releases = dp.find("release_scores"); releases != nullptr && releases->boolean()) return;
  const auto is_share = [](Setting* block) {
    const Setting* validation = block->find("validation");
    return validation != nullptr && validation->is_scalar();
  };
  for (const Source source : {kTest, kValidation}) {
    const bool is_held_out = source == kValidation && std::ranges::any_of(data_blocks(experiment), is_share);
    if (experiment.owned.empty() && !is_held_out) continue;
    experiment.withholds_scores.at(source) = true;
    if (experiment.data(source).samples() == 0) continue;
    experiment.warnings.push_back(
        {dp.key_where(),
         fmt::format("the {} data is not scored, since the budget does not cover scores of private "
                     "data; 'release_scores: true' releases them as they are",
                     name_of(source))});
  }
}

void check_samples_of(const Clients& clients, const Setting& dp) {
  if (!clients.partition.is_even())
    throw voided(dp, "this 'partition' deals by the labels, which the clients' sizes would then tell of")
        .hint("deal evenly, or give each client files of its own");
  if (clients.share_samples)
    throw voided(dp, "two clients have the same samples, which would each count twice")
        .hint("put {client} in a path, or deal one data set out with clients.partition");
  if (clients.are_in_lock_step() || clients.buffer > 0 || clients.control != Clients::Control::none)
    throw voided(dp, "the samples of clients are protected only in rounds of local steps")
        .hint("leave out 'buffer' and 'control', and use another scheme than data_parallel");
  if (clients.quorum)
    throw voided(dp, "the noise is chosen for the sizes of all sites").hint("leave out 'quorum'");
}

void check_for_samples(Experiment& experiment, const Setting& dp) {
  if (experiment.clients) check_samples_of(*experiment.clients, dp);
  if (!experiment.clients && experiment.owned.size() > 2 && !experiment.are_owners_local())
    throw voided(
        dp, "more than two parties of a vertical split have no common secret to draw their samples from");
  if (Setting* packs = data_blocks(experiment)[0]->at("train").find("pack");
      packs != nullptr && packs->boolean())
    throw voided(dp, "with 'pack' one conversation decides which others share a row");
  for (const Packing& codec : {experiment.codecs.activations, experiment.codecs.gradients}) {
    if (!codec.is_lossless() && codec.kind != Packing::Kind::fp16 && codec.kind != Packing::Kind::bf16)
      throw voided(dp, fmt::format("in links of {} one sample decides how others are rounded", codec.name()))
          .hint("use bf16 or fp16");
  }
  for (Device& device : experiment.devices) {
    if (device.backend.starts_with("cuda-"))
      throw voided(dp, fmt::format("with '{}' a gradient may exceed its computed norm", device.backend))
          .hint("use the back end 'cuda'");
    // A GPU makes each crash cost budget, so it must be asked for.
    if (device.backend != "cuda" && device.backend != "eigen") device.backend = "cpu";
  }
  experiment.dp->why_replays_differ = why_replays_differ(experiment);
  for (const Phase& phase : experiment.phases) {
    const Objective& objective = phase.objective;
    if (phase.training.is_async)
      throw voided(dp, "in the asynchronous pipeline the stages cannot agree on a sample's norm");
    if (phase.training.updates_per_layer)
      throw voided(dp, "'update: per_layer' applies gradients before their noise");
    if (objective.precision != Precision::float32)
      throw voided(dp, "in bf16 a gradient may exceed its computed norm");
    if (objective.mixing.is_on())
      throw voided(dp, "'mixup' and 'cutmix' put one sample into several gradients");
    if (phase.teacher_writer || phase.student_writer)
      throw voided(dp, "written answers cannot yet be drawn in lots");
    for (const Loss& loss : objective.losses) {
      if (loss.couples_samples() && !loss.is_probe)
        throw voided(dp,
                     fmt::format("the loss '{}' compares the samples of a batch with each other", loss.name))
            .hint("use a loss that takes each sample by itself");
    }
  }
}

void check_for_clients(Experiment& experiment, const Setting& dp) {
  Clients& clients = *experiment.clients;
  AggregationRule& rule = clients.aggregation;
  const bool is_averaged =
      clients.scheme == Clients::Scheme::fedavg || clients.scheme == Clients::Scheme::splitfed_v1;
  if (!is_averaged || clients.control != Clients::Control::none)
    throw voided(dp, "the clients' changes are not all averaged once a round")
        .hint("use fedavg or splitfed_v1");
  if (rule.kind != AggregationRule::Kind::mean || rule.has_variates || clients.buffer > 0)
    throw voided(
        dp, "'aggregate', 'control_variates' and 'buffer' give a client more say than its clipped change");
  if (clients.min_clients > 1)
    throw voided(dp, "clients are drawn by chance, so a round may have fewer than 'min_clients'");
  for (const auto& [name, weight] : experiment.objective.model.weights) {
    if (weight.role == Role::statistic)
      throw voided(dp, fmt::format("noise would spoil the running statistic '{}'", name))
          .hint("use layer_norm or group_norm in place of batch normalisation");
  }
  rule.privacy = {.clip = experiment.dp->clip,
                  .expected_clients = experiment.dp->expected,
                  .deviation = experiment.dp->deviation()};
}

}  // namespace

void read_privacy(Experiment& experiment) {
  Setting* dp = dp_setting(experiment);
  if (dp == nullptr) return;
  dp->allow({"epsilon", "noise_multiplier", "delta", "clip", "unit", "release_scores"});
  DifferentialPrivacy privacy;
  const auto units = static_cast<double>(read_unit(experiment, *dp, privacy));
  privacy.clip = dp->get("clip", 1).number(kPositive);
  const Setting& delta = dp->get("delta", 1e-5);
  privacy.delta = delta.number({.low = 1e-10, .high = 1, .high_open = true});
  if (privacy.delta * units >= 1)
    throw delta
        .fault(Code::value, "a 'delta' of {} would allow publishing some of the {:.0f} {}s outright",
               privacy.delta, units, dp->at("unit").text())
        .hint(fmt::format("it must be well below {:.2g}", 1 / units));
  read_noise(experiment, *dp, privacy);
  work_out_costs(experiment, privacy);
  withhold_scores(experiment, *dp);
  experiment.dp = std::move(privacy);
}

void apply_privacy(Experiment& experiment) {
  if (!experiment.dp) return;
  const Setting& dp = *dp_setting(experiment);
  for (Setting* block : data_blocks(experiment)) refuse_learned_preparation(experiment, *block, dp);
  refuse_counted_weights(experiment, dp);
  if (!experiment.dp->is_of_samples()) return check_for_clients(experiment, dp);
  check_for_samples(experiment, dp);
  for (Phase& phase : experiment.phases)
    phase.objective.privacy = {.clip = experiment.dp->clip,
                               .expected_samples = phase.training.batching.size_of(1)};
}

}  // namespace baton
