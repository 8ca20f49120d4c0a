#include "baton/orchestrator/run/export.h"

#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/onnx/export.h"
#include "baton/engine/pretrained/export.h"
#include "baton/orchestrator/experiment/model_card.h"
#include "baton/orchestrator/experiment/pretrained.h"
#include "baton/orchestrator/experiment/sections.h"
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

void check_export_folder(const ExportOptions& options, const std::filesystem::path& origin,
                         const std::string& format) {
  for (const std::filesystem::path& source : {origin, options.run.folder}) {
    if (std::error_code ignored; std::filesystem::equivalent(source, options.output, ignored))
      throw error(Code::usage, "{} holds files that the run depends on", source.string())
          .hint("choose another --output");
  }
  if (options.output.extension() == ".safetensors")
    throw error(Code::usage, "the format '{}' is a folder, but --output is {}", format,
                options.output.string());
  check_output(options.output / "model.safetensors", {}, {options.run.folder});
}

/// The steps that take a picture file to the model's input, as far as transformers can state them.
PicturePreparation picture_preparation_of(const Experiment& experiment, const Part& part) {
  const Field& input = *experiment.objective.data.find(kInputField);
  const Shape& taken = *part.model.declared.at("input").shape;
  PicturePreparation pictures{.resized = {taken[2], taken[3]}, .mean = {0}, .deviation = {1}};
  PictureSteps steps = input.encoding.steps;
  std::erase_if(steps, [](const PictureStep& step) { return step.kind > PictureStep::Kind::random_crop; });
  const double white = !input.pictures && input.values.dtype() == DType::u8 ? 255 : 1;
  for (const Transform& transform : part.transforms) {
    if (transform.steps.empty()) continue;
    const auto operand = [&](size_t step) {
      std::vector<double> values;
      for (const float value : transform.steps.at(step).operands.at(0).values<float>())
        values.push_back(value / white);
      return values;
    };
    if (transform.name == "normalize") {
      pictures.mean = operand(0);
      pictures.deviation = operand(1);
    } else if (transform.name == "resize") {
      const std::span<const int64_t> size = transform.steps[0].operands.at(2).values<int64_t>();
      steps.push_back({.size = {size[0], size[1]}});
    }
  }
  const auto resize =
      std::ranges::find(steps.rbegin(), steps.rend(), PictureStep::Kind::resize, &PictureStep::kind);
  const bool ends_in_crop = !steps.empty() && steps.back().kind != PictureStep::Kind::resize;
  if (resize != steps.rend() && !(ends_in_crop && steps.back().scales)) {
    pictures.resized = resize->size;
    pictures.keeps_shape = resize->scales;
  } else {
    pictures.keeps_shape = ends_in_crop;
  }
  if (pictures.keeps_shape || pictures.resized.height != taken[2] || pictures.resized.width != taken[3])
    pictures.cropped = {taken[2], taken[3]};
  return pictures;
}

void export_encoder(const Experiment& experiment, const ExportOptions& options, const std::string& format) {
  const Part& part = experiment.objective.parts[0];
  if (format != "transformers")
    throw error(Code::usage, "the format '{}' is for language models", format)
        .hint("write an encoder as 'transformers' or 'onnx'");
  if (part.model.layers.back().name != "classifier")
    throw error(Code::usage, "transformers has no class for '{}', which 'until' or 'layers' has changed",
                part.name)
        .hint("write it to a .onnx file");
  const PretrainedOrigin& origin = *part.pretrained;
  check_export_folder(options, origin.folder, format);
  const ModelCard card = card_of(experiment, options.run.folder);
  const int64_t outputs = output_type(experiment.objective, part).shape.back();
  TrainedEncoder encoder{.model = part.model,
                         .folder = origin.folder,
                         .kept_blocks = origin.kept_blocks,
                         .classes = card.classes};
  // A single logit is that of the second class.
  if (outputs == 1 && encoder.classes.size() == 2) encoder.classes.erase(encoder.classes.begin());
  while (std::ssize(encoder.classes) < outputs)
    encoder.classes.push_back(fmt::format("LABEL_{}", encoder.classes.size()));
  if (card.task == "values") encoder.problem = "regression";
  if (card.task == "labels") encoder.problem = "multi_label_classification";
  if (card.task == "classes" && outputs > 1) encoder.problem = "single_label_classification";
  const Field& input = *experiment.objective.data.find(kInputField);
  if (input.values.shape().size() == 4) encoder.pictures = picture_preparation_of(experiment, part);
  if (input.encoding.tokenizer) encoder.chat_format = *input.encoding.tokenizer;
  encoder.most_tokens = input.values.shape().back();
  export_transformers(encoder, options.output);
}

void export_decoder(Experiment& experiment, const ExportOptions& options, const std::string& format) {
  const Part& part = experiment.objective.parts[0];
  if (!part.pretrained || !is_whole_decoder(part.model))
    throw error(Code::usage, "the format '{}' is for a whole 'pretrained' language model, which '{}' is not",
                format, part.name);
  const PretrainedOrigin& origin = *part.pretrained;
  const TrainedDecoder decoder{.model = part.model,
                               .shape = open_decoder(origin.folder, origin.kept_blocks).shape,
                               .folder = origin.folder,
                               .chat_format = chat_format_of(experiment, part),
                               .name = origin.name,
                               .revision = origin.commit,
                               .kept_blocks = origin.kept_blocks};
  if (format == "gguf") {
    if (options.output.extension() != ".gguf")
      throw error(Code::usage, "--output must end in .gguf, but is {}", options.output.string());
    check_output(options.output, {}, {options.run.folder});
    return export_gguf(decoder, options.output);
  }
  check_export_folder(options, decoder.folder, format);
  if (format == "transformers") return export_transformers(decoder, options.output);
  if (origin.has_other_weights || !origin.kept_blocks.empty())
    throw error(Code::usage,
                "this adapter is for a model that 'run', 'weights' or 'keep_layers' has changed, and PEFT "
                "would load {} as it is",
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
  const std::optional<PretrainedOrigin>& origin = experiment.objective.parts[0].pretrained;
  if (origin && origin->is_encoder) {
    export_encoder(experiment, options, format);
  } else {
    export_decoder(experiment, options, format);
  }
  return {.format = format};
}

}  // namespace baton
