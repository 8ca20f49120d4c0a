// A run's model, built again from its folder. Until the run has finished, it has the weights of the newest
// checkpoint.
#pragma once

#include <filesystem>
#include "baton/orchestrator/checkpoints/checkpoint.h"
#include "baton/orchestrator/experiment/outline.h"

namespace baton {

struct TrainedRun {
  std::filesystem::path folder;
  /// Empty for the one model that the run's last phase trained.
  std::string model;
  /// For a pretrained model that is no longer in the cache. May be empty.
  DownloadWatcher on_download;
  /// No checkpoint will do, since another run builds on it, and needs weights that no longer change.
  bool needs_final_weights = false;

  /// Reads no data file: the fields have only their types, its only part is the model, and there are no
  /// losses or devices. Throws if some of its weights stayed on a device, unless `may_be_partial`.
  Experiment load_model(bool may_be_partial = false) const;
  /// The whole experiment, with its data. Weights that stayed on a device have their initial values.
  Experiment load_with_data(const Names& overrides, ReadOptions options) const;
  /// What must be asked of the data's owners before load_with_data().
  Outline outline(const Names& overrides) const;
  /// The checksums that stand for the weights that stayed on their devices, from the last checkpoint.
  Checkpoint kept() const;
  /// What an evaluation or a prediction with such an experiment starts from.
  Checkpoint final_state(const Experiment& experiment) const;
  /// Nothing once the run has finished, and else the step of its newest checkpoint. Throws if it has none.
  std::optional<int64_t> unfinished_step() const;

  /// The name of the model that is meant.
  std::string chosen() const;
};

}  // namespace baton
