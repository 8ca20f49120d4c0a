// Applying a finished run's model, or an ONNX file, to images, a table or tensors.
#pragma once

#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/run/observer.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct PredictionOptions {
  /// Its folder may be an ONNX file instead.
  TrainedRun source;
  /// One file here, or DEVICE=FILE for each owner.
  Names inputs;
  /// In place of those: what a .safetensors file of inputs would hold.
  TensorMap tensors;
  /// A .csv gets answers with names, a .npy the first output, and a .safetensors all outputs. If it is empty,
  /// nothing is written. DEVICE=NAME.csv is written by that owner of an input.
  std::filesystem::path output;
  /// A folder for the images with their boxes, or empty.
  std::filesystem::path drawings;
  double least_score = 0.5;
  int64_t batch_size = 64;
  Listening listening;
  /// A layer or a tensor to give in place of the outputs, or empty.
  std::string tensor;
};

struct Prediction {
  /// For a .csv: its rows, the header first, and the number of samples that they are about.
  std::vector<Names> table;
  int64_t samples = 0;
  /// Otherwise: all of the model's outputs, and the names of those that were written, or of all if there is
  /// no file.
  TensorMap outputs;
  Names written;
  /// The device that has written the answers, if they have stayed with one. There is nothing else then.
  std::string keeper;
};

/// It runs in this process, unless inputs or weights are on devices. Throws its failure, or Cancelled. The
/// output is written only if all went well.
Prediction predict(const PredictionOptions& options, Observer& observer, const StopSource& stop);

}  // namespace baton
