#include "baton/orchestrator/run/export.h"

#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/onnx/export.h"
#include "baton/engine/pretrained/export.h"
#include "baton/orchestrator/experiment/model_card.h"
#include "baton/orchestrator/experiment/pretrained.h"
#include "baton/orchestrator/records/run_files.h"

namespace baton {
namespace {

ExportedModel export_as_onnx(const Experiment& experiment, const TrainedRun& run,
                             const std::filesystem::path& output, const StopSource& stop) {
  if (is_decoder(experiment.objective.parts[0].model))
    throw error(Code::unsupported, "a pretrained language model cannot be written as ONNX")
        .hint("use --format peft, transformers or gguf. Hugging Face's Optimum makes ONNX of the second");
  if (output.extension() != ".onnx")
    throw error(Code::usage, "--output must end in .onnx, but is {}", output.string());
  check_output(output, {}, {run.folder});
  const Part& part = experiment.objective.parts[0];
  Model model = inference_model(part, experiment.objective.data);
  merge_adapters(model);
  stop.throw_if_requested();
  export_onnx(model, example_inputs(part, experiment.objective.data), output,
              {{kCardKey, to_text(card_of(experiment, run.folder))}});

  ExportedModel exported{.format = "onnx", .opset = model.opset, .outputs = model.outputs};
  for (const std::string& input : model.inputs)
    exported.inputs.push_back({input, model.declared.at(input).text()});
  for (const Transform& transform : part.transforms) {
    if (!transform.steps.empty()) exported.preparations.push_back({transform.name, transform.field});
  }
  return exported;
}

void export_decoder(Experiment& experiment, const ExportOptions& options, const std::string& format) {
  const Part& part = experiment.objective.parts[0];
  if (!part.pretrained || part.model.layers.back().name != "lm_head")
    throw error(Code::usage, "the format '{}' is for a whole 'pretrained' language model, which '{}' is not",
                format, part.name);
  const PretrainedOrigin& origin = *part.pretrained;
  const TrainedDecoder decoder{.model = part.model,
                               .shape = open_decoder(origin.folder).shape,
                               .folder = origin.folder,
                               .chat_format = chat_format_of(experiment, part),
                               .name = origin.name,
                               .revision = origin.commit};
  if (format == "gguf") {
    if (options.output.extension() != ".gguf")
      throw error(Code::usage, "--output must end in .gguf, but is {}", options.output.string());
    check_output(options.output, {}, {options.run.folder});
    return export_gguf(decoder, options.output);
  }
  for (const std::filesystem::path& source : {decoder.folder, options.run.folder}) {
    if (std::error_code ignored; std::filesystem::equivalent(source, options.output, ignored))
      throw error(Code::usage, "{} holds files that the run depends on", source.string())
          .hint("choose another --output");
  }
  if (options.output.extension() == ".safetensors")
    throw error(Code::usage, "the format '{}' is a folder, but --output is {}", format,
                options.output.string());
  check_output(options.output / "model.safetensors", {}, {options.run.folder});
  if (format == "transformers") return export_transformers(decoder, options.output);
  if (origin.has_other_weights)
    throw error(Code::usage,
                "this adapter is for weights from 'run' or 'weights', and PEFT would load those of {}",
                origin.name)
        .hint("--format transformers writes the whole model");
  export_peft(decoder, options.output);
}

}  // namespace

ExportedModel export_run(const ExportOptions& options, const StopSource& stop) {
  Experiment experiment = options.run.load_model();
  std::string format = options.format;
  if (format.empty()) {
    const bool is_folder = experiment.objective.parts[0].pretrained && options.output.extension() != ".onnx";
    format = is_folder ? "transformers" : "onnx";
    if (options.output.extension() == ".gguf") format = "gguf";
  }
  if (format == "onnx") return export_as_onnx(experiment, options.run, options.output, stop);
  stop.throw_if_requested();
  export_decoder(experiment, options, format);
  return {.format = format};
}

}  // namespace baton
