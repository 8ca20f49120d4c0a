// A finished run's model, built again from its folder.
#pragma once

#include <filesystem>
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

struct TrainedRun {
  std::filesystem::path folder;
  /// Empty for the run's only model.
  std::string model;

  /// Reads no data file: the fields have only their types, and there are no losses or devices.
  Experiment load_model() const;
  /// The whole experiment, with its data.
  Experiment load_with_data(const Names& overrides) const;
};

}  // namespace baton
