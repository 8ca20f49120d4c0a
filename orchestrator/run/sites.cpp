#include "baton/orchestrator/run/sites.h"

#include "baton/engine/formats/file_values.h"
#include "baton/engine/pretrained/decoder.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/records/final_models.h"
#include "baton/orchestrator/run/export.h"
#include "baton/orchestrator/run/scratch_folder.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {

std::vector<RunEvent> news_of_sites(const Experiment& experiment, const std::filesystem::path& folder,
                                    int64_t step) {
  if (!experiment.clients) return {};
  const Sources before = read_sources(folder);
  std::vector<RunEvent> events;
  for (size_t index = 0; index < experiment.owned.size(); ++index) {
    const OwnedBlock& owned = experiment.owned[index];
    const auto known = before.checksums.find(kDataSource + owned.device);
    const bool is_new = known == before.checksums.end();
    if (!owned.is_described || (!is_new && known->second == checksum_text(owned.checksum))) continue;
    events.push_back({.kind = is_new ? EventKind::added : EventKind::refreshed,
                      .device = owned.device,
                      .step = step,
                      .detail = fmt::format("{} training samples",
                                            experiment.clients->members[index].samples[kTraining])});
  }
  return events;
}

TensorMap export_for_sites(const Experiment& experiment, const std::filesystem::path& folder,
                           const TensorMap& state, const StopSource& stop) {
  write_final_weights(folder, final_models(experiment, state));
  const Part& part = *experiment.objective.find_part(experiment.phases.back().students[0]);
  TensorMap files;
  const auto add = [&](const std::filesystem::path& file) {
    const auto values = std::make_shared<FileValues>(file);
    files[file.filename().string()] =
        refer_to({DType::u8, {static_cast<int64_t>(values->file().size())}}, values);
  };
  const auto is_kept = [&](const auto& weight) {
    return state.contains(StateKey{part.prefix + weight.first, StateKey::Kind::kept}.text());
  };
  if (std::ranges::any_of(part.model.weights, is_kept)) {
    add(folder / (part.name + ".safetensors"));
    return files;
  }
  const ScratchFolder scratch(folder);
  export_run({.run = {.folder = folder, .model = part.name, .needs_final_weights = true},
              .output = is_decoder(part.model) ? scratch.path() : scratch.path() / kSiteModelFile},
             stop);
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path())) add(entry.path());
  return files;
}

}  // namespace baton
