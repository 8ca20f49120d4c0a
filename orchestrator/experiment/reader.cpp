// Reads an experiment, one section after another.
#include <algorithm>

#include "baton/engine/platform/system.h"
#include "baton/orchestrator/experiment/encoders.h"
#include "baton/orchestrator/experiment/outline.h"
#include "baton/orchestrator/experiment/owners.h"
#include "baton/orchestrator/experiment/preparation.h"
#include "baton/orchestrator/experiment/pretrained.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

constexpr int64_t kFileVersion = 1;

/// The sections that need no data.
Experiment read_first_sections(Setting document) {
  Experiment experiment{std::move(document)};
  read_header(experiment);
  read_devices(experiment);
  read_links(experiment);
  read_recovery(experiment);
  read_clients(experiment);
  read_secure_aggregation(experiment);
  return experiment;
}

std::vector<OwnedBlock> list_owners(Experiment& experiment, const std::filesystem::path& folder) {
  std::vector<OwnedBlock> owners;
  for (Setting* block : data_blocks(experiment))
    std::ranges::move(owners_of(experiment, *block, folder), std::back_inserter(owners));
  return owners;
}

void agree(Experiment& experiment, const std::filesystem::path& folder,
           const std::optional<StoredPreparation>& stored) {
  if (stored) {
    experiment.agreement = stored->agreement;
    if (experiment.clients && stored->agreement.deals_tests_evenly)
      experiment.clients->partition.deals_tests_alike = false;
  } else if (experiment.document.find("models") != nullptr) {
    agree_with_models(experiment, folder);
  }
  if (experiment.document.find("models") == nullptr) return;
  agree_on_tokenizer(experiment, folder);
  agree_on_picture_size(experiment, folder);
}

}  // namespace

std::filesystem::path read_path(Setting& setting, const std::filesystem::path& folder) {
  std::error_code failure;
  std::filesystem::path path = std::filesystem::absolute(folder / setting.text());
  if (auto plain = std::filesystem::weakly_canonical(path.parent_path(), failure); !failure)
    path = plain / path.filename();
  setting.assign(path.lexically_normal().string());
  return setting.text();
}

int64_t example_samples(const Experiment& experiment) {
  const Training& training = experiment.phases[0].training;
  return split_batch(training.batching.size_of(1), training.micro_batches)[0].samples;
}

int Experiment::local_threads(const Device& local) const {
  const auto sharing = static_cast<int>(std::ranges::count(devices, true, &Device::is_local));
  return local.threads > 0 ? local.threads : std::max(1, available_cores() / std::max(sharing, 1));
}

void read_header(Experiment& experiment) {
  Setting& root = experiment.document;
  if (!root.is_map()) {
    throw root.fault(Code::value, "an experiment is a map with the keys 'data', 'models' and 'train'")
        .hint("configs/ has examples");
  }
  if (const Setting& version = root.get("version", kFileVersion); version.integer() != kFileVersion) {
    throw version.fault(Code::unsupported, "the file is version {}, and this Baton reads version {}",
                        version.text(), kFileVersion);
  }
  root.allow({"version", "seed", "data", "models", "losses", "train", "devices", "placement", "split",
              "recovery", "faults", "phases", "control", "clients", "links", "privacy", "anchors"});
  experiment.seed = root.get("seed", 0).integer(kNonNegative);
}

Outline outline_with(const Experiment& experiment, const std::vector<OwnedBlock>& owners) {
  Outline outline{.devices = experiment.devices, .recovery = experiment.recovery};
  outline.has_clients = experiment.clients.has_value();
  if (experiment.clients) outline.quorum = experiment.clients->quorum;
  for (const OwnedBlock& owned : owners) {
    // A local owner's files are on this machine, and are described while the experiment is read.
    if (experiment.host_of(owned.device).is_local()) {
      if (!experiment.clients) outline.local_parties[owned.device] = owned.request;
      continue;
    }
    outline.questions[owned.device] = owned.request;
    outline.places[owned.device] = owned.where;
    if (owned.request.surveys && experiment.clients)
      outline.statistics_threshold = experiment.clients->statistics_threshold();
  }
  return outline;
}

Outline read_outline(Setting document, const std::filesystem::path& folder,
                     const std::optional<StoredPreparation>& stored) {
  Experiment experiment = read_first_sections(std::move(document));
  Outline outline = outline_with(experiment, list_owners(experiment, folder));
  // Opening the models takes a while, and only the questions depend on them.
  if (outline.questions.empty()) return outline;
  agree(experiment, folder, stored);
  return outline_with(experiment, list_owners(experiment, folder));
}

Experiment read_experiment(Setting document, const std::filesystem::path& folder,
                           const ReadOptions& options) {
  Experiment experiment = read_first_sections(std::move(document));
  experiment.on_download = options.on_download;
  if (experiment.clients) experiment.clients->aggregation.user_rule = options.rule;
  agree(experiment, folder, options.stored);
  read_data(experiment, folder, options);
  deal_to_clients(experiment);
  read_training(experiment);
  read_privacy(experiment);
  read_models(experiment, folder);
  read_objectives(experiment, folder);
  complete_rule(experiment);
  apply_privacy(experiment);
  check_sent_changes(experiment);
  read_placement(experiment);
  pin_secure_stages(experiment);
  read_watch(experiment);
  read_faults(experiment);
  experiment.on_download = nullptr;
  return experiment;
}

Setting load_document(const std::filesystem::path& file, const Names& overrides) {
  Setting document = load_yaml(file);
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  return document;
}

Experiment load_experiment(const std::filesystem::path& file, const Names& overrides,
                           const ReadOptions& options) {
  Experiment experiment = read_experiment(load_document(file, overrides), file.parent_path(), options);
  // Only for what there is to say of the file's encoding.
  load_yaml(file, &experiment.warnings);
  return experiment;
}

}  // namespace baton
