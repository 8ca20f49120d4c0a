// Writing a finished run's model as ONNX.
#pragma once

#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

/// What the written file holds.
struct ExportedModel {
  struct Input {
    std::string name;
    /// Such as "float32 [batch, 3]".
    std::string type;
  };
  /// A transform of the data that is now a part of the model.
  struct Preparation {
    std::string transform;
    std::string field;
  };

  int64_t opset = 0;
  std::vector<Input> inputs;
  Names outputs;
  std::vector<Preparation> preparations;
};

/// Throws its failure, or Cancelled if a stop is requested before the file is written.
ExportedModel export_run(const TrainedRun& run, const std::filesystem::path& output, const StopSource& stop);

}  // namespace baton
