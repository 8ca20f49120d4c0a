#include "baton/orchestrator/experiment/resume.h"

#include <fnmatch.h>
#include <algorithm>
#include "baton/engine/base/units.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

/// Files are compared by their checksums instead, so they may move. Initial weights matter only where frozen.
bool may_differ(const std::string& path) {
  const Names patterns = {"devices*",           "placement*",          "split",
                          "*lr_schedule.file",  "recovery*",           "faults*",
                          "anchors*",           "train.epochs",        "train.steps",
                          "data*.root",         "data.*.arrays.*",     "data*.unlabelled*",
                          "models.*.run",       "models.*.onnx",       "models.*.weights",
                          "clients.deadline",   "clients.min_clients", "clients.quorum",
                          "clients.rounds",     "clients.sums",        "clients.workers",
                          "*.final_model",      "data*.csv",           "data*.images",
                          "data*.text",         "data*.tokens",        "data*.voc",
                          "data*.coco",         "data*.cifar10*",      "data*.shapes.*",
                          "data*.chat",         "data*.supplied",      "models.*.pretrained",
                          "data*.tokenizer",    "*losses.*.file",      "models.*.cache.folder",
                          "models.*.cache.keep"};
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return fnmatch(pattern.c_str(), path.c_str(), 0) == 0; });
}

Scalars fixed_settings(const Setting& document) {
  Scalars values = scalars_of(document);
  std::erase_if(values, [](const auto& entry) { return may_differ(entry.first); });
  return values;
}

bool means_the_same(const Setting& a, const Setting& b) {
  if (a.text() == b.text()) return true;
  try {
    const bool is_word = std::isalpha(static_cast<unsigned char>(a.text()[0])) != 0;
    if (is_word) return a.boolean() == b.boolean();
    return a.number() == b.number();
  } catch (const Error&) {
    return false;
  }
}

Error changed(const std::filesystem::path& folder, const std::string& what) {
  return error(Code::value, "cannot resume the run in {}: {}", folder.string(), what)
      .hint(
          "a resumed run may change only its length, devices, placement and recovery. For other changes, "
          "start a new run whose model has this one as its 'run'");
}

/// Takes out of both what may differ for sites. Throws unless the group only has more of them at its end.
void allow_other_sites(const Experiment& experiment, const std::filesystem::path& folder, Sources& before,
                       Sources& now) {
  const auto lacks = std::ranges::mismatch(before.clients, now.clients).in1;
  if (lacks != before.clients.end())
    throw changed(
        folder,
        fmt::format("'{}' is no longer client number {}; new sites go at the end, and none can be removed",
                    *lacks, lacks - before.clients.begin()));
  const Clients& clients = *experiment.clients;
  // Without them the accountant would count the rounds so far with the new ones.
  const bool knows_old_sizes = !experiment.protects_samples() || !before.agreement.client_sizes.empty();
  for (const Client& client : clients.members) {
    if (clients.are_sites && before.checksums[kGroupSource] == group_checksum(experiment, client.name))
      now.checksums[kGroupSource] = before.checksums[kGroupSource];
    // An earlier release did not store the length of an epoch, which other data could change.
    const bool may_change = (clients.are_sites && before.agreement.epoch_samples > 0 && knows_old_sizes) ||
                            !client.is_described ||
                            (!clients.are_sites && !before.checksums.contains(kDataSource + client.name));
    for (const std::string& name : {kDataSource + client.name, kCodingSource + client.name}) {
      if (!may_change || experiment.owned.empty()) continue;
      before.checksums.erase(name);
      now.checksums.erase(name);
    }
  }
}

/// Steps that are replayed at other rates would meet the same noise with other gradients.
void refuse_stretched_private_run(const Experiment& experiment, const Setting& stored,
                                  const std::filesystem::path& folder) {
  const Training& training = experiment.phases.back().training;
  const auto is_flat = [&](const Schedule& schedule) {
    return schedule.kind == Schedule::Kind::constant && schedule.rate(1) == schedule.rate(training.steps);
  };
  if (!experiment.dp || std::ranges::all_of(training.schedules, is_flat)) return;
  const auto lengths = [](const Setting& document) {
    std::map<std::string, std::string> found;
    for (const auto& [path, setting] : scalars_of(document)) {
      if (path.ends_with("train.epochs") || path.ends_with("train.steps") || path == "clients.rounds")
        found[path] = setting->text();
    }
    return found;
  };
  if (lengths(stored) != lengths(experiment.document))
    throw changed(folder,
                  "with differential privacy, its length may change only if its learning rate is constant");
}

}  // namespace

bool is_corrected_midway(const Experiment& experiment, const Loss& loss) {
  if (!experiment.agreement.is_of_first_release) return false;
  const auto is_converted = [&](const TensorName& name) {
    return name.meaning == Meaning::probabilities ||
           (name.meaning != Meaning::logits && loss.kind == Loss::Kind::binary_cross_entropy);
  };
  const auto* kd = std::get_if<KdOptions>(&loss.options);
  return (kd != nullptr && kd->top_k > 0) || is_converted(loss.prediction) ||
         (loss.is_distillation() && std::ranges::any_of(loss.targets, is_converted, &Loss::Target::tensor));
}

bool reports_checksums(const Experiment& experiment) {
  return !experiment.dp && experiment.owned.empty() &&
         !(experiment.clients && experiment.clients->sums_securely()) &&
         std::ranges::none_of(experiment.placement, &PlacedStage::keeps_weights);
}

void check_same_run(const Experiment& experiment, const std::filesystem::path& folder) {
  const Setting stored = load_yaml(folder / "experiment.yaml");
  refuse_stretched_private_run(experiment, stored, folder);
  Scalars before = fixed_settings(stored);
  Scalars now = fixed_settings(experiment.document);
  // The length of the last phase may change.
  for (const char* key : {"epochs", "steps"}) {
    const std::string length = fmt::format("phases.{}.train.{}", experiment.phases.size() - 1, key);
    before.erase(length);
    now.erase(length);
  }
  for (const auto& [path, setting] : now) {
    const auto found = before.find(path);
    // This release may fill in a default for a key that an earlier one did not have.
    if (found == before.end() && setting->is_default()) continue;
    if (found != before.end() && means_the_same(*found->second, *setting)) continue;
    throw changed(folder, fmt::format("{} is {}, but was {}", path, setting->text(),
                                      found == before.end() ? "not set" : found->second->text()))
        .at(setting->where());
  }
  for (const auto& [path, setting] : before) {
    if (!now.contains(path))
      throw changed(folder, fmt::format("{} was {}, but is not set", path, setting->text()));
  }
  Sources old_sources = read_sources(folder);
  Sources sources = sources_of(experiment);
  if (experiment.clients) allow_other_sites(experiment, folder, old_sources, sources);
  std::map<std::string, std::string>& old_sums = old_sources.checksums;
  for (const OwnedBlock& owned : experiment.owned) {
    if (sources.checksums.contains(kCodingSource + owned.device) &&
        !old_sums.contains(kCodingSource + owned.device))
      throw changed(
          folder,
          fmt::format(
              "'{}' was not among its owners of data. Only clients with files of their own can be added",
              owned.device));
  }
  for (const auto& [name, sum] : sources.checksums) {
    const auto old = old_sums.extract(name);
    if (old.empty() && name.starts_with(kRatesSource)) continue;
    if (old.empty()) throw changed(folder, fmt::format("{} was not part of it", name));
    if (old.mapped() != sum) throw changed(folder, fmt::format("the content of {} has changed", name));
  }
  std::erase_if(old_sums, [](const auto& entry) { return entry.first.starts_with(kRatesSource); });
  if (!old_sums.empty()) throw changed(folder, fmt::format("{} is gone", old_sums.begin()->first));
}

}  // namespace baton
