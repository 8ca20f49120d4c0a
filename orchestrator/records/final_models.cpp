#include "baton/orchestrator/records/final_models.h"

#include <algorithm>
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/module.h"

namespace baton {
namespace {

/// The median of up to 200 runs in about a third of a second, after one that compiles.
double measure_latency_ms(const Part& part, const Dataset& data) {
  constexpr size_t kMostRuns = 200;
  constexpr double kBudgetMs = 300;
  // A larger model stays in its files, and its time includes reading them.
  constexpr size_t kMostLoadedBytes = 64 << 20;
  Model model = inference_model(part, data);
  if (referred_bytes(model) <= kMostLoadedBytes) load_weights(model);
  Module module(std::move(model));
  TensorMap inputs;
  for (const auto& [name, type] : example_inputs(part, data)) inputs[name] = Tensor::zeros(type);
  module.forward(inputs, Mode::evaluation);
  std::vector<double> times;
  const double end_ms = monotonic_ms() + kBudgetMs;
  do {
    const double start_ms = monotonic_ms();
    module.forward(inputs, Mode::evaluation);
    times.push_back(monotonic_ms() - start_ms);
  } while (times.size() < kMostRuns && monotonic_ms() < end_ms);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

std::string role_of(const Experiment& experiment, const Part& part) {
  if (!part.control_of.empty()) return "alone";
  std::string role = "trained";
  for (const Phase& phase : experiment.phases) {
    for (const Loss& loss : phase.objective.losses) {
      if (loss.prediction.model == part.name && !loss.is_supervised() && loss.kind != Loss::Kind::nopeek)
        return "taught";
      for (const Loss::Target& target : loss.targets) {
        if (target.tensor.model == part.name) role = "teacher";
      }
    }
  }
  return role;
}

}  // namespace

std::vector<FinalModel> final_models(const Experiment& experiment, const TensorMap& state) {
  const std::vector<Part>& parts = experiment.objective.parts;
  std::vector<FinalModel> models;
  for (Part part : parts) {
    FinalModel& model = models.emplace_back(FinalModel{part.name, role_of(experiment, part)});
    // Batch normalisation's running mean and variance are in the file, but are no parameters.
    std::set<std::string> statistics;
    for (const Operation& operation : part.model.operations) {
      if (operation.type == "BatchNormalization")
        statistics.insert(operation.inputs.begin() + 3, operation.inputs.end());
    }
    for (const auto& [name, value] : part.model.state()) {
      if (!statistics.contains(name)) model.parameters += value.elements();
      model.bytes += static_cast<int64_t>(value.type().bytes());
    }
    if (state.empty() || !experiment.has_common_model()) continue;
    part.model = with_state(part, parts, state);
    model.is_changed = part.changes();
    if (model.is_changed) model.result = part.model.result();
    std::erase_if(model.result, [&](const auto& entry) {
      return state.contains(StateKey{part.prefix + entry.first, StateKey::Kind::kept}.text());
    });
    // A language model's logits alone would take far more than the orchestrator's memory is planned for.
    if (parts.size() > 1 && !part.pretrained)
      model.latency_ms = measure_latency_ms(part, experiment.objective.data);
  }
  return models;
}

void write_final_weights(const std::filesystem::path& folder, const std::vector<FinalModel>& models) {
  for (const FinalModel& model : models) {
    if (model.is_changed)
      write_safetensors(folder / (model.name + ".safetensors"), {model.result, {{"format", "pt"}}});
  }
}

}  // namespace baton
