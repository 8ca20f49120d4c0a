#include "baton/orchestrator/experiment/experiment.h"

#include <algorithm>

#include "baton/engine/platform/system.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

constexpr int64_t kFileVersion = 1;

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

const Device& Experiment::device(std::string_view name) const {
  const auto found = std::ranges::find(devices, name, &Device::name);
  BATON_CHECK(found != devices.end());
  return *found;
}

bool Experiment::is_emulated(std::string_view name) const {
  return device(name).emulation != Emulation{} || std::ranges::any_of(faults, [&](const Fault& fault) {
           return fault.action == Fault::Action::slow && fault.device == name;
         });
}

bool Experiment::is_emulated() const {
  return std::ranges::any_of(devices, [&](const Device& known) { return is_emulated(known.name); });
}

Emulation Experiment::link_emulation(const Party& a, const Party& b) const {
  Emulation link;
  for (const Party& party : {a, b}) {
    const Emulation end = party.is_orchestrator() ? Emulation{} : device(party.name()).emulation;
    if (end.bytes_per_s > 0 && (link.bytes_per_s == 0 || end.bytes_per_s < link.bytes_per_s))
      link.bytes_per_s = end.bytes_per_s;
    link.latency_ms += end.latency_ms;
  }
  return link;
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
  root.allow({"version", "seed", "data", "models", "losses", "train", "devices", "placement", "recovery",
              "faults", "phases", "control", "clients", "links", "anchors"});
  experiment.seed = root.get("seed", 0).integer(kNonNegative);
}

Experiment read_experiment(Setting document, const std::filesystem::path& folder, const AskOwner& ask) {
  Experiment experiment{std::move(document)};
  read_header(experiment);
  read_devices(experiment);
  read_links(experiment);
  read_recovery(experiment);
  read_clients(experiment);
  read_data(experiment, folder, ask);
  deal_to_clients(experiment);
  read_training(experiment);
  read_models(experiment, folder);
  read_objectives(experiment);
  read_placement(experiment);
  read_watch(experiment);
  read_faults(experiment);
  return experiment;
}

Experiment load_experiment(const std::filesystem::path& file, const Names& overrides, const AskOwner& ask) {
  Setting document = load_yaml(file);
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  return read_experiment(std::move(document), file.parent_path(), ask);
}

}  // namespace baton
