// A finished run's model, built again from its folder.
#pragma once

#include <filesystem>
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

struct TrainedRun {
  std::filesystem::path folder;
  /// Empty for the one model that the run's last phase trained.
  std::string model;

  /// Reads no data file: the fields have only their types, its only part is the model, and there are no
  /// losses or devices.
  Experiment load_model() const;
  /// The whole experiment, with its data.
  Experiment load_with_data(const Names& overrides) const;
  /// The name of the model that is meant.
  std::string chosen() const;
};

}  // namespace baton
