#include "baton/orchestrator/run/generate.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/pretrained/decoder.h"
#include "baton/engine/runtime/stage.h"
#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/experiment/prediction.h"
#include "baton/orchestrator/experiment/pretrained.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/records/run_folder.h"
#include "baton/orchestrator/run/session.h"
#include "baton/orchestrator/run/unfinished.h"

namespace baton {
namespace {

/// Turns the new tokens into text as they come, and passes everything else on.
class AnswerPrinter final : public Observer {
 public:
  AnswerPrinter(const GenerationOptions& options, const Tokenizer& tokenizer, Ints prompt, Observer& observer)
      : options_(options),
        tokenizer_(tokenizer),
        observer_(observer),
        answer_{.prompt_tokens = std::move(prompt)} {}

  void on_warning(const Warning& warning) override { observer_.on_warning(warning); }
  void on_start() override { observer_.on_start(); }
  void on_listening(const Invitation& invitation) override { observer_.on_listening(invitation); }
  void on_report(const Report& report) override {
    const auto* generated = std::get_if<Generated>(&report);
    if (generated == nullptr) return observer_.on_report(report);
    answer_.tokens.push_back(generated->token);
    const double now_ms = monotonic_ms();
    if (answer_.tokens.size() == 1) {
      first_ms_ = now_ms;
    } else if (now_ms > first_ms_) {
      answer_.tokens_per_s = 1000 * static_cast<double>(answer_.tokens.size() - 1) / (now_ms - first_ms_);
    }
    // A token may end within a character, which the next one completes.
    if (const std::string text = decoded(); !text.ends_with("\uFFFD")) show(text);
  }

  Answer finish() {
    show(decoded());
    return answer_;
  }

 private:
  /// A decoder drops the space before a text's first word, which the continuation of a raw prompt needs.
  std::string decoded() const {
    const Ints& prompt = answer_.prompt_tokens;
    const bool continues = options_.is_raw && text::is_utf8(tokenizer_.decode({&prompt.back(), 1}, false));
    Ints ids(prompt.end() - (continues ? 1 : 0), prompt.end());
    const size_t before = tokenizer_.decode(ids, false).size();
    ids.insert(ids.end(), answer_.tokens.begin(), answer_.tokens.end());
    return text::repaired(tokenizer_.decode(ids, false).erase(0, before));
  }

  void show(const std::string& text) {
    if (text.size() > answer_.text.size())
      options_.on_text(std::string_view(text).substr(answer_.text.size()));
    answer_.text = text;
  }

  const GenerationOptions& options_;
  const Tokenizer& tokenizer_;
  Observer& observer_;
  Answer answer_;
  double first_ms_ = 0;
};

/// As TrainedRun::load_model() would give it for a run that has changed nothing.
Experiment experiment_of_pretrained(const GenerationOptions& options) {
  Setting model = Setting::map({{"pretrained", options.source.folder.string()}, {"frozen", true}});
  if (!options.quantize.empty()) model.set("quantize", options.quantize);
  Experiment experiment{.document = Setting::map({{"data", Setting::map({{"train", Setting::map()}})},
                                                  {"models", Setting::map({{"net", model}})}}),
                        .on_download = options.source.on_download};
  experiment.objective.data.fields = {{.name = kInputField, .values = Tensor({DType::i64, {1, 1}}, nullptr)}};
  read_training(experiment);
  experiment.objective.parts = {read_part(experiment, experiment.document.at("models").at("net"), ".")};
  for (auto& [name, weight] : experiment.objective.parts[0].model.weights) {
    if (is_state(weight.role)) weight.role = Role::frozen;
  }
  return experiment;
}

void check_can_generate(const Part& part) {
  if (!part.pretrained || !is_whole_decoder(part.model))
    throw error(Code::usage, "the model '{}' cannot generate text", part.name)
        .hint("that takes a whole 'pretrained' language model");
}

Completion completion_of(const GenerationOptions& options, const ChatFormat& format, const Part& part) {
  Ints prompt =
      options.is_raw ? format.tokenizer().encode_whole(options.prompt) : format.prompt(options.prompt);
  if (prompt.empty()) throw error(Code::usage, "the prompt has no token");
  int64_t most_tokens = options.most_tokens;
  if (const int64_t limit = part.pretrained->most_tokens; limit > 0) {
    if (std::ssize(prompt) > limit)
      throw error(Code::usage, "the prompt has {} tokens, and the model only {} positions", prompt.size(),
                  limit);
    most_tokens = std::min(most_tokens, limit + 1 - std::ssize(prompt));
  }
  return {std::move(prompt), most_tokens, format.end_ids(), options.sampling};
}

bool needs_devices(const GenerationOptions& options, const Experiment& experiment) {
  const bool has_kept_weights = !options.source.kept().state.empty();
  if (options.place == GenerationOptions::Place::here && has_kept_weights)
    throw error(Code::usage, "some weights stayed on their devices (keep_weights), so it cannot run here");
  if (options.place != GenerationOptions::Place::automatic)
    return options.place == GenerationOptions::Place::devices;
  int64_t bytes = kAgentBytes;
  for (const auto& [name, value] : experiment.objective.parts[0].model.state())
    bytes += static_cast<int64_t>(stored_form(value).type().bytes());
  const std::vector<Device> devices = prediction_outline(experiment, {}).devices;
  const auto has_room = [&](const Device& device) {
    return device.memory_bytes == 0 ? !device.is_local() || bytes < available_memory_bytes()
                                    : bytes < device.memory_bytes;
  };
  return has_kept_weights || (devices.size() > 1 && std::ranges::none_of(devices, has_room));
}

void generate_here(Objective objective, Completion completion, int threads, Observer& observer,
                   const StopSource& stop) {
  Model& model = objective.model;
  load_weights_if_room(model);
  const auto backend = make_backend("cpu", threads > 0 ? threads : available_cores());
  Stage stage(*backend, {.fetched = references_among(model.state())});
  for (Graph& graph : completion.build_graphs(objective)) stage.add_graph(std::move(graph));
  for (const auto& [name, value] : model.state()) stage.restore(name, value);
  for (int64_t index = 0; !completion.is_done(); ++index) {
    stop.throw_if_requested();
    const Completion::Call call = completion.call(index);
    stage.run({.graph = call.graph}, {});
    for (const Produced& logits :
         stage.run({.graph = call.graph, .pass = Pass::forward, .micro_batch = 0}, call.inputs))
      observer.on_report(Generated{completion.take(logits.value)});
  }
}

void generate_on_devices(const GenerationOptions& options, Experiment experiment, Observer& observer,
                         const StopSource& stop) {
  const Outline outline = outline_with(experiment, {});
  const auto prepare = [&](const Descriptions& /*descriptions*/, Observer& told) {
    const auto scheduled =
        std::make_shared<ScheduledExperiment>(std::move(experiment), RunSchedule::Purpose::generation, told);
    return SessionStart{scheduled, options.source.final_state(scheduled->experiment)};
  };
  run_on_devices(outline, options.source.folder, options.listening, {}, {.prepare = prepare}, observer, stop);
}

}  // namespace

Json to_json(const Answer& answer) {
  return {{"text", answer.text},
          {"tokens", answer.tokens},
          {"prompt_tokens", answer.prompt_tokens},
          {"tokens_per_s", or_null(answer.tokens_per_s)}};
}

Answer generate_answer(const GenerationOptions& options, Observer& observer, const StopSource& stop) {
  const bool is_run = RunFolder::holds_a_run(options.source.folder);
  if (is_run && !options.quantize.empty())
    throw error(Code::usage, "--quantize is for a pretrained model; a run's model is used as it was trained");
  if (!is_run && options.place == GenerationOptions::Place::devices)
    throw error(Code::usage, "only a run has devices, and {} is no run folder",
                options.source.folder.string());
  warn_if_unfinished(options.source, observer);
  Experiment experiment = is_run ? options.source.load_model(true) : experiment_of_pretrained(options);
  for (const Warning& warning : is_run ? std::vector<Warning>() : experiment.warnings)
    observer.on_warning(warning);
  check_can_generate(experiment.objective.parts[0]);
  const ChatFormat format(chat_format_of(experiment, experiment.objective.parts[0]));
  const Completion completion = completion_of(options, format, experiment.objective.parts[0]);
  AnswerPrinter writer(options, format.tokenizer(), completion.prompt(), observer);
  if (is_run && needs_devices(options, experiment)) {
    prepare_generation(experiment, completion);
    generate_on_devices(options, std::move(experiment), writer, stop);
  } else {
    generate_here(generating_objective(experiment.objective, completion), completion, options.threads, writer,
                  stop);
  }
  return writer.finish();
}

}  // namespace baton
