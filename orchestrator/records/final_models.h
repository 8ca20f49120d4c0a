// The models as a run leaves them, with the figures that compare a teacher and its students.
#pragma once

#include <optional>
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

struct FinalModel {
  std::string name;
  /// "teacher", "alone", "taught", or "trained" for a model that learned from labels and is no control.
  std::string role;
  /// Whether it gets a file, and what goes in it: not the weights that a device has kept.
  bool is_changed = false;
  TensorMap result;
  int64_t parameters = 0;
  /// Of all its weights, as a file holds them.
  int64_t bytes = 0;
  /// For one sample, on one thread of this machine. It is measured only where there are models to compare.
  std::optional<double> latency_ms;
};

/// `state` is the last checkpoint's, or empty for a run that did not finish.
std::vector<FinalModel> final_models(const Experiment& experiment, const TensorMap& state);
/// NAME.safetensors for each that has changed.
void write_final_weights(const std::filesystem::path& folder, const std::vector<FinalModel>& models);

}  // namespace baton
