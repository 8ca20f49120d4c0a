#include "commands.h"

#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/run/evaluate.h"
#include "baton/orchestrator/run/export.h"
#include "baton/orchestrator/run/generate.h"
#include "baton/orchestrator/run/predict.h"
#include "baton/orchestrator/run/unfinished.h"
#include "json_settings.h"

namespace baton::capi {
namespace {

/// A build, an installation and the wheel all have `bin` beside `lib`.
std::filesystem::path agent_beside_library() {
  Dl_info own{};
  BATON_CHECK(dladdr(reinterpret_cast<void*>(&agent_beside_library), &own) != 0);
  return std::filesystem::canonical(own.dli_fname).parent_path().parent_path() / "bin/baton-agent";
}

std::optional<Address> address_at(Setting& options, std::string_view key) {
  const Setting* stated = options.find(key);
  return stated == nullptr ? std::nullopt : std::optional(Address::parse(stated->text()));
}

Names texts_at(Setting& options, const std::string& key) {
  Names texts;
  for (const Setting& item : options.get(key, Setting::list()).items()) texts.push_back(item.text());
  return texts;
}

/// Also refuses any key but its own and `others`.
Listening read_listening(Setting& options, Names others) {
  others.insert(others.end(), {"listen", "advertise", "token_from", "agent", "web", "web_url", "certificate",
                               "certificate_key"});
  options.allow(others);
  const Setting* agent = options.find("agent");
  return {.listen = address_at(options, "listen"),
          .advertise = address_at(options, "advertise"),
          .token_from = options.get("token_from", "").text(),
          .agent_program = agent == nullptr ? agent_beside_library() : std::filesystem::path(agent->text()),
          .web = {.address = address_at(options, "web"),
                  .url = options.get("web_url", "").text(),
                  .certificate = options.get("certificate", "").text(),
                  .certificate_key = options.get("certificate_key", "").text()}};
}

TrainedRun read_run(Setting& options) {
  return {.folder = options.at("folder").text(), .model = options.get("model", "").text()};
}

Command run_command(Setting& options) {
  TrainingOptions run{.listening = read_listening(
                          options, {"file", "text", "set", "out", "resume", "metrics", "profile", "trace"})};
  run.experiment.path = options.at("file").text();
  run.experiment.overrides = texts_at(options, "set");
  if (const Setting* text = options.find("text")) run.experiment.text = text->text();
  run.folder = options.get("out", "").text();
  run.resumes = options.get("resume", false).boolean();
  run.metrics = address_at(options, "metrics");
  run.profiles = options.get("profile", false).boolean();
  run.traces = options.get("trace", false).boolean();
  return [run](JobContext& job) mutable {
    TrainingMessenger messenger(job.mailbox);
    run.experiment.supplies = job.supplies;
    run.experiment.rule = job.rule;
    run.on_log_line = [&](const std::string& json) { messenger.on_log_line(json); };
    run.folder = std::filesystem::absolute(run_folder_of(run));
    job.mailbox.post({{"event", "folder"}, {"folder", run.folder.string()}});
    const TrainingResult result = train(run, messenger, job.stop);
    messenger.finish(result, run.profiles);
    if (result.outcome.failure) throw Error(*result.outcome.failure);
    const bool is_finished = result.was_finished || result.outcome.status == Outcome::Status::finished;
    return JobResult{dump({{"status", is_finished ? "finished" : "interrupted"},
                           {"folder", run.folder.string()},
                           {"steps", result.status.last_step.step}})};
  };
}

Command eval_command(Setting& options) {
  const Listening listening = read_listening(options, {"folder", "model", "set"});
  EvaluationOptions evaluation{read_run(options), texts_at(options, "set"), listening};
  return [evaluation](JobContext& job) mutable {
    Messenger messenger(job.mailbox);
    evaluation.supplies = job.supplies;
    return JobResult{dump(to_json(evaluate_run(evaluation, messenger, job.stop)))};
  };
}

Command predict_command(Setting& options) {
  PredictionOptions prediction{
      .listening = read_listening(options, {"folder", "model", "input", "output", "batch_size"})};
  prediction.source = read_run(options);
  prediction.inputs = texts_at(options, "input");
  prediction.output = options.get("output", "").text();
  prediction.batch_size = options.get("batch_size", prediction.batch_size).integer();
  return [prediction](JobContext& job) mutable {
    Messenger messenger(job.mailbox);
    prediction.tensors = job.inputs;
    const Prediction made = predict(prediction, messenger, job.stop);
    return JobResult{.tensors = in_order(made.outputs, made.written)};
  };
}

Command generate_command(Setting& options) {
  GenerationOptions generation{
      .listening = read_listening(
          options, {"folder", "model", "prompt", "raw", "max_tokens", "temperature", "top_p", "seed"})};
  generation.source = read_run(options);
  generation.prompt = options.at("prompt").text();
  generation.is_raw = options.get("raw", false).boolean();
  generation.most_tokens =
      options.get("max_tokens", generation.most_tokens).integer({.low = 1, .high = 1 << 20});
  generation.sampling.temperature = options.get("temperature", 0).number({.low = 0, .high = 100});
  generation.sampling.top_p = options.get("top_p", 1).number(kFraction);
  generation.sampling.seed = options.get("seed", 0).integer(kNonNegative);
  return [generation](JobContext& job) mutable {
    Messenger messenger(job.mailbox);
    generation.source.on_download = downloads_to(messenger);
    return JobResult{dump(to_json(generate_answer(generation, messenger, job.stop)))};
  };
}

Command export_command(Setting& options) {
  options.allow({"folder", "model", "output", "format"});
  ExportOptions exported{.run = read_run(options), .output = options.at("output").text()};
  if (const Setting* format = options.find("format"))
    exported.format = format->choice({"onnx", "peft", "transformers", "gguf"});
  return [exported](JobContext& job) mutable {
    Messenger messenger(job.mailbox);
    exported.run.on_download = downloads_to(messenger);
    warn_if_unfinished(exported.run, messenger);
    return JobResult{dump({{"format", export_run(exported, job.stop).format}})};
  };
}

Command weights_command(Setting& options) {
  return [run = read_run(options.allow({"folder", "model"}))](JobContext& job) mutable {
    Messenger messenger(job.mailbox);
    run.on_download = downloads_to(messenger);
    warn_if_unfinished(run, messenger);
    return JobResult{.tensors = in_order(run.load_model().objective.parts[0].model.result())};
  };
}

Command checkpoint_command(Setting& options) {
  return [folder = std::filesystem::path(options.allow({"folder"}).at("folder").text())](JobContext& job) {
    RunFolder::require_run(folder);
    FolderDisk disk(folder / "checkpoints");
    std::vector<Warning> warnings;
    const std::optional<Checkpoint> newest = CheckpointStore(disk).load(warnings);
    for (const Warning& warning : warnings) Messenger(job.mailbox).on_warning(warning);
    if (!newest) throw error(Code::usage, "the run in {} has no checkpoint", folder.string());
    return JobResult{dump({{"step", newest->step}}), in_order(newest->state)};
  };
}

}  // namespace

Command read_command(const std::string& name, const std::string& options) {
  static const std::map<std::string, Command (*)(Setting&)> readers = {{"run", run_command},
                                                                       {"eval", eval_command},
                                                                       {"predict", predict_command},
                                                                       {"generate", generate_command},
                                                                       {"export", export_command},
                                                                       {"weights", weights_command},
                                                                       {"checkpoint", checkpoint_command}};
  const auto found = readers.find(name);
  if (found == readers.end())
    throw error(Code::usage, "unknown command '{}'", name).hint(suggest(name, keys_of(readers)));
  Setting settings = read_json(options, "'options'", R"({"file": "cnn.yaml"})");
  return found->second(settings);
}

}  // namespace baton::capi
