// A model that is to be applied to new samples, and reading those as its training data was read.
#pragma once

#include "baton/engine/data/reading.h"
#include "baton/orchestrator/experiment/model_card.h"
#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/run/observer.h"

namespace baton {

struct Predictor {
  Model model;
  ModelCard card;
  /// The files that it was read from.
  std::vector<std::filesystem::path> files;
  /// As TrainedRun::load_model() gives it.
  std::optional<Experiment> run;
};

/// From a run folder, from the folder that a site keeps of a run, or from an ONNX file.
Predictor load_predictor(const TrainedRun& source);

/// From an array or a .safetensors file: a tensor for each of the model's inputs.
TensorMap read_inputs(const Predictor& predictor, const std::filesystem::path& file);
/// The same from tensors, by the names of the inputs or of their fields.
TensorMap take_inputs(const Predictor& predictor, const TensorMap& given);
/// From an image, a folder of them, or a table. Nothing for a file of tensors.
std::optional<NewSamples> read_samples(const Predictor& predictor, const std::filesystem::path& file,
                                       const std::function<void()>& before_each_file, Observer& observer);
/// Pictures with their channels at the end where the model's input has them.
Tensor in_declared_layout(const Model& model, const std::string& input, const Tensor& values);
/// Pixels as in training: floats from 0 to 1.
Tensor from_pictures(const Tensor& bytes);

}  // namespace baton
