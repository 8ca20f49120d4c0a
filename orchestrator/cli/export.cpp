// `baton export`: a run's model as ONNX.
#include "baton/engine/onnx/export.h"
#include "baton/engine/model/inference.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/experiment/model_card.h"

namespace baton {

int export_command(const ExportArguments& arguments) {
  const Experiment experiment = arguments.run.load_model();
  if (arguments.output.extension() != ".onnx")
    throw error(Code::usage, "--output must end in .onnx, but is {}", arguments.output.string());
  const Part& part = experiment.objective.parts[0];
  check_output(arguments.output, {}, {arguments.run.folder});
  const Model model = inference_model(part, experiment.objective.data);
  export_onnx(model, example_inputs(part, experiment.objective.data), arguments.output,
              {{kCardKey, to_text(card_of(experiment, arguments.run.folder))}});
  fmt::print("Wrote {}, opset {}\n", arguments.output.string(), model.opset);
  for (const std::string& input : model.inputs)
    fmt::print("  input '{}': {}\n", input, model.declared.at(input).text());
  for (const std::string& output : model.outputs) fmt::print("  output '{}'\n", output);
  for (const Transform& transform : part.transforms) {
    if (!transform.steps.empty())
      fmt::print("  it applies '{}' to '{}' itself\n", transform.name, transform.field);
  }
  fmt::print("  its metadata '{}' has the classes, and how files become inputs\n", kCardKey);
  return 0;
}

}  // namespace baton
