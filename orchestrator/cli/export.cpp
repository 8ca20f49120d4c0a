// `baton export`: a run's model as ONNX.
#include "baton/engine/onnx/export.h"
#include "baton/engine/model/inference.h"
#include "baton/orchestrator/cli/commands.h"

namespace baton {

int export_command(const ExportArguments& arguments) {
  const Experiment experiment = arguments.run.load_model();
  if (arguments.output.extension() != ".onnx")
    throw error(Code::usage, "--output must end in .onnx, but is {}", arguments.output.string());
  check_output(arguments.output, {experiment.onnx_file});
  const Objective& objective = experiment.objective;
  const Model model = inference_model(objective);
  std::map<std::string, TensorType> examples;
  for (const auto& [input, field] : objective.input_fields)
    examples[input] = objective.data.find(field)->batch_type(1);
  export_onnx(model, examples, arguments.output);
  fmt::print("Wrote {}, opset {}\n", arguments.output.string(), model.opset);
  for (const std::string& input : model.inputs)
    fmt::print("  input '{}': {}\n", input, model.declared.at(input).text());
  for (const std::string& output : model.outputs) fmt::print("  output '{}'\n", output);
  if (!objective.transforms.empty()) fmt::print("The model normalises its input itself.\n");
  return 0;
}

}  // namespace baton
