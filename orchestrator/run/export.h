// Writing a finished run's model for other programs.
#pragma once

#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct ExportOptions {
  TrainedRun run;
  std::filesystem::path output;
  /// "onnx", "peft", "transformers" or "gguf". If it is empty, the output's name and the model decide.
  std::string format;
};

/// What the written file holds. Apart from the format, that is only for ONNX.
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

  std::string format;
  int64_t opset = 0;
  std::vector<Input> inputs;
  Names outputs;
  std::vector<Preparation> preparations;
};

/// Throws its failure, or Cancelled if a stop is requested before the file is written.
ExportedModel export_run(const ExportOptions& options, const StopSource& stop);

}  // namespace baton
