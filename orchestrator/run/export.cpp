#include "baton/orchestrator/run/export.h"

#include "baton/engine/model/inference.h"
#include "baton/engine/onnx/export.h"
#include "baton/orchestrator/experiment/model_card.h"
#include "baton/orchestrator/records/run_files.h"

namespace baton {

ExportedModel export_run(const TrainedRun& run, const std::filesystem::path& output, const StopSource& stop) {
  const Experiment experiment = run.load_model();
  if (output.extension() != ".onnx")
    throw error(Code::usage, "--output must end in .onnx, but is {}", output.string());
  check_output(output, {}, {run.folder});
  const Part& part = experiment.objective.parts[0];
  const Model model = inference_model(part, experiment.objective.data);
  stop.throw_if_requested();
  export_onnx(model, example_inputs(part, experiment.objective.data), output,
              {{kCardKey, to_text(card_of(experiment, run.folder))}});

  ExportedModel exported{.opset = model.opset, .outputs = model.outputs};
  for (const std::string& input : model.inputs)
    exported.inputs.push_back({input, model.declared.at(input).text()});
  for (const Transform& transform : part.transforms) {
    if (!transform.steps.empty()) exported.preparations.push_back({transform.name, transform.field});
  }
  return exported;
}

}  // namespace baton
