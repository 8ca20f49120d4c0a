#include "baton/orchestrator/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "baton/engine/platform/descriptors.h"
#include "baton/engine/platform/doorbell.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/experiment/schema.h"

namespace baton {
namespace {

void add_overrides(CLI::App& command, Names& overrides) {
  command.add_option("--set", overrides, "Change a setting, such as train.optimizer.lr=0.1; may repeat")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_experiment(CLI::App& command, ExperimentFile& arguments) {
  command.add_option("FILE", arguments.path, "The experiment, in YAML")->required()->type_name("");
  add_overrides(command, arguments.overrides);
}

void add_run(CLI::App& command, TrainedRun& run, const std::string& help = "The folder of a run") {
  command.add_option("DIR", run.folder, help)->required()->type_name("");
  command.add_option("--model", run.model, "Which of the run's models")->type_name("NAME");
}

void add_file(CLI::App& command, const std::string& flag, std::filesystem::path& file,
              const std::string& help) {
  command.add_option(flag, file, help)->required()->type_name("FILE");
}

template <typename Target>
void add_address(CLI::App& command, const std::string& flag, Target& target, const std::string& help) {
  command
      .add_option_function<std::string>(
          flag, [&target](const std::string& text) { target = Address::parse(text); }, help)
      ->type_name("HOST:PORT");
}

void add_listening(CLI::App& command, Listening& listening) {
  add_address(command, "--listen", listening.listen, "Where agents connect (default: a free loopback port)");
  add_address(command, "--advertise", listening.advertise, "The address that goes into the join token");
  command
      .add_option("--token-from", listening.token_from,
                  "Take this earlier run's token and address, for agents that stay")
      ->type_name("DIR");
  WebOptions& web = listening.web;
  add_address(command, "--web", web.address, "Where browsers connect (default: a free port beside --listen)");
  command.add_option("--web-url", web.url, "The address of a proxy in front of that, for the links")
      ->type_name("URL");
  command.add_option("--certificate", web.certificate, "Serve browsers with TLS, from this PEM file")
      ->type_name("FILE");
  command.add_option("--certificate-key", web.certificate_key, "Its key, if that is in another file")
      ->type_name("FILE");
}

void add_examples(CLI::App& app) {
  const std::map<std::string, Names> examples = {
      {"run",
       {"configs/cnn.yaml --out runs/first --set train.epochs=1", "runs/first/experiment.yaml --resume",
        "phones.yaml --listen 0.0.0.0:5555 --trace"}},
      {"sweep", {"configs/mlp.yaml --vary train.optimizer.lr=0.1,0.01 --vary seed=1,2,3 --out runs/rates"}},
      {"report", {"runs/first runs/second --output both.html"}},
      {"check", {"configs/cnn.yaml --set train.batch_size=128"}},
      {"plan", {"configs/unequal.yaml"}},
      {"status", {"runs/first --json"}},
      {"release", {"runs/first phone"}},
      {"invite", {"runs/sites north > north.token"}},
      {"revoke", {"runs/sites north"}},
      {"eval", {"runs/first"}},
      {"predict",
       {"runs/first --input photos --output answers.csv", "net.onnx --input x.npy --output y.npy"}},
      {"generate",
       {"runs/chat --prompt 'What is a pipeline?'",
        "HuggingFaceTB/SmolLM2-135M-Instruct --prompt Hello --temperature 0.7"}},
      {"export",
       {"runs/first --output net.onnx", "runs/chat --output adapter --format peft",
        "runs/chat --output chat.gguf"}},
      {"verify", {"runs/first", "runs/first --from-start --steps 100"}},
      {"audit", {"runs/split", "runs/split --at pool1 --at pool2 --json"}},
      {"schema", {"> baton.schema.json"}}};
  for (const auto& [command, lines] : examples) {
    std::string text = "Examples:";
    for (const std::string& line : lines) text += fmt::format("\n  baton {} {}", command, line);
    app.get_subcommand(command)->footer(text);
  }
  app.footer(
      "Examples:\n  baton check configs/cnn.yaml\n  baton run configs/cnn.yaml --out runs/first\n"
      "  baton run --help");
}

void add_addresses(CLI::App& command, TrainingOptions& run) {
  add_listening(command, run.listening);
  add_address(command, "--metrics", run.metrics,
              "Where to serve the live page and Prometheus metrics (default 127.0.0.1:9464)");
}

const CLI::App& add_run_command(CLI::App& app, TrainingOptions& run) {
  CLI::App& run_app = *app.add_subcommand("run", "Train an experiment");
  add_experiment(run_app, run.experiment);
  run_app.add_option("--out", run.folder, "The run folder (default runs/NAME-DATE-TIME)")->type_name("DIR");
  run_app.add_flag("--resume", run.resumes, "Go on with the run in the folder, from its newest checkpoint");
  add_addresses(run_app, run);
  run_app.add_flag("--profile", run.profiles, "Say at the end where the time of a step went on each device");
  run_app.add_flag("--trace", run.traces, "Write the jobs of all devices to trace.json, for Perfetto");

  return run_app;
}

const CLI::App& add_sweep_command(CLI::App& app, SweepArguments& sweep) {
  CLI::App& sweep_app =
      *app.add_subcommand("sweep", "Train every combination of some settings, and compare them");
  add_experiment(sweep_app, sweep.common.experiment);
  sweep_app.add_option("--vary", sweep.variations, "A setting and its values; may repeat")
      ->required()
      ->type_name("KEY=V1,V2")
      ->allow_extra_args(false);
  sweep_app.add_option("--out", sweep.common.folder, "The sweep's folder. If it has begun there, it goes on")
      ->required()
      ->type_name("DIR");
  add_addresses(sweep_app, sweep.common);

  return sweep_app;
}

const CLI::App& add_predict_command(CLI::App& app, PredictionOptions& predict) {
  CLI::App& predict_app =
      *app.add_subcommand("predict", "Apply a run's model, or an ONNX file, to a file of inputs");
  add_run(predict_app, predict.source, "The folder of a finished run, or MODEL.onnx");
  predict_app
      .add_option("--input", predict.inputs,
                  "A picture, a folder of them, a table, NPY, or .safetensors with a tensor for each input. "
                  "DEVICE=FILE is read on that device, and may repeat")
      ->required()
      ->type_name("[DEVICE=]FILE")
      ->allow_extra_args(false);
  add_listening(predict_app, predict.listening);
  add_file(predict_app, "--output", predict.output,
           ".csv for answers with names, .npy for the first output, or .safetensors for all. DEVICE=NAME.csv "
           "stays on that device");
  predict_app
      .add_option("--draw", predict.drawings, "Write each picture with a detector's boxes to this folder")
      ->type_name("DIR");
  predict_app.add_option("--at", predict.tensor, "Write what this layer gives; at a cut, as it is sent")
      ->type_name("TENSOR");
  predict_app.add_option("--min-score", predict.least_score, "Leave out boxes that score less (default 0.5)")
      ->check(CLI::Range(0.0, 1.0));
  predict_app.add_option("--batch-size", predict.batch_size, "Samples at a time (default 64)")
      ->check(CLI::Range(1, 1 << 30));

  return predict_app;
}

const CLI::App& add_audit_command(CLI::App& app, AuditOptions& audit, bool& json) {
  CLI::App& command =
      *app.add_subcommand("audit", "Measure what a run's cuts reveal of its inputs and labels");
  add_run(command, audit.run);
  add_overrides(command, audit.overrides);
  command.add_option("--at", audit.layers, "A layer to cut after, beside the run's own cuts; may repeat")
      ->type_name("LAYER")
      ->allow_extra_args(false);
  command.add_option("--kept", audit.kept_shares, "The share of a device with keep_weights; may repeat")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--samples", audit.most_samples, "Use at most so many training samples (default 6000)")
      ->check(CLI::Range(16, 1 << 30));
  command.add_flag("--json", json, "Print JSON");
  return command;
}

const CLI::App& add_generate_command(CLI::App& app, GenerationOptions& generate, bool& json) {
  using Place = GenerationOptions::Place;
  CLI::App& command =
      *app.add_subcommand("generate", "Answer a prompt with a run's language model, or a pretrained one");
  add_run(command, generate.source,
          "The folder of a finished run, a Hugging Face folder, or OWNER/NAME on the hub");
  command.add_option("--prompt", generate.prompt, "What the user says")->required()->type_name("TEXT");
  command.add_flag("--raw", generate.is_raw, "Continue the prompt as it is, without the chat template");
  command.add_option("--max-tokens", generate.most_tokens, "The most new tokens (default 256)")
      ->check(CLI::Range(1, 1 << 20))
      ->type_name("N");
  command
      .add_option("--temperature", generate.sampling.temperature,
                  "0, the default, always takes the likeliest token")
      ->check(CLI::Range(0.0, 100.0))
      ->type_name("T");
  command
      .add_option("--top-p", generate.sampling.top_p,
                  "Draw only from the likeliest tokens with this probability")
      ->check(CLI::Range(0.0, 1.0))
      ->type_name("P");
  command.add_option("--seed", generate.sampling.seed, "Of the draws (default 0)")->type_name("N");
  command.add_option("--quantize", generate.quantize, "Round a pretrained model's weights")
      ->check(CLI::IsMember({"int8", "int4"}));
  command
      .add_option_function<std::string>(
          "--on",
          [&](const std::string& place) { generate.place = place == "here" ? Place::here : Place::devices; },
          "In this process, or on the run's devices (default: there if the model needs them)")
      ->check(CLI::IsMember({"here", "devices"}));
  command.add_option("--threads", generate.threads, "In this process (default: all cores)")
      ->check(CLI::Range(1, 1024))
      ->type_name("N");
  add_listening(command, generate.listening);
  command.add_flag("--json", json, "Print JSON");
  return command;
}

const CLI::App& add_export_command(CLI::App& app, ExportOptions& options) {
  CLI::App& command = *app.add_subcommand("export", "Write a run's model for other programs");
  add_run(command, options.run);
  command.add_option("--output", options.output, "A .onnx or .gguf file, or a folder")
      ->required()
      ->type_name("PATH");
  command.add_option("--format", options.format, "By default the file's, and for a folder transformers")
      ->check(CLI::IsMember({"onnx", "peft", "transformers", "gguf"}));
  return command;
}

const CLI::App& add_verify_command(CLI::App& app, VerificationOptions& verify) {
  CLI::App& verify_app =
      *app.add_subcommand("verify", "Replay a run's steps here, and name the first tensor that differs");
  verify_app.add_option("DIR", verify.folder, "The run folder")->required()->type_name("");
  verify_app.add_flag("--from-start", verify.from_start, "Begin at step 1, and not at the older checkpoint");
  verify_app.add_option("--steps", verify.steps, "Replay no more than this many")
      ->check(CLI::Range(1, 1 << 30))
      ->type_name("N");
  return verify_app;
}

/// Throws a usage error for a bad command line. Returns an exit status if --help or --version has been
/// answered.
std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& failure) {
    if (argc < 2 || !app.get_subcommands().empty())
      throw Error(Code::usage, failure.what()).hint("see baton --help");
    Names commands;
    for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
    throw error(Code::usage, "unknown command '{}'", argv[1]).hint(suggest(argv[1], commands));
  }
}

int dispatch(int argc, char** argv) {
  CLI::App app("Trains one neural network across several devices.", "baton");
  app.set_version_flag("--version", "baton " BATON_VERSION);
  app.require_subcommand(1);

  TrainingOptions run;
  const CLI::App& run_app = add_run_command(app, run);

  SweepArguments sweep;
  const CLI::App& sweep_app = add_sweep_command(app, sweep);

  ReportArguments report;
  CLI::App& report_app = *app.add_subcommand("report", "Write a page that shows a run, or compares several");
  report_app.add_option("DIR", report.folders, "The run folders, or that of a sweep")
      ->required()
      ->type_name("");
  add_file(report_app, "--output", report.output, "The .html file to write");

  ExperimentFile check;
  CLI::App& check_app = *app.add_subcommand("check", "Show layers, shapes, cuts and what crosses each link");
  add_experiment(check_app, check);
  bool check_json = false;
  check_app.add_flag("--json", check_json, "Print only what crosses each link, as JSON");

  PlanArguments plan;
  CLI::App& plan_app = *app.add_subcommand("plan", "Measure the devices, and show where the stages would go");
  add_experiment(plan_app, plan.experiment);
  add_listening(plan_app, plan.listening);
  plan_app.add_flag("--json", plan.json, "Print JSON");

  std::filesystem::path folder;
  bool json = false;
  CLI::App& status_app = *app.add_subcommand("status", "Show where a run is, and what each device does");
  status_app.add_option("DIR", folder, "The run folder")->required()->type_name("");
  status_app.add_flag("--json", json, "Print JSON");

  std::string device;
  const auto add_device_command = [&](const std::string& name, const std::string& help) -> const CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.add_option("DIR", folder, "The run folder")->required()->type_name("");
    command.add_option("NAME", device, "The device")->required()->type_name("");
    return command;
  };
  const CLI::App& release_app =
      add_device_command("release", "Free the name of a device that has lost its key");
  const CLI::App& invite_app = add_device_command("invite", "Print a token that admits one device alone");
  const CLI::App& revoke_app =
      add_device_command("revoke", "Shut one device out, and leave the others' tokens valid");

  EvaluationOptions eval;
  CLI::App& eval_app = *app.add_subcommand("eval", "Evaluate a run's model on the test data");
  add_run(eval_app, eval.run);
  add_overrides(eval_app, eval.overrides);
  add_listening(eval_app, eval.listening);
  eval_app.add_flag("--json", json, "Print JSON");

  PredictionOptions predict;
  const CLI::App& predict_app = add_predict_command(app, predict);

  GenerationOptions generate;
  const CLI::App& generate_app = add_generate_command(app, generate, json);

  ExportOptions exported;
  const CLI::App& export_app = add_export_command(app, exported);

  VerificationOptions verify;
  const CLI::App& verify_app = add_verify_command(app, verify);

  AuditOptions audit;
  const CLI::App& audit_app = add_audit_command(app, audit, json);

  const CLI::App& schema_app =
      *app.add_subcommand("schema", "Print a JSON Schema of the experiment file, for editors");

  add_examples(app);

  if (const std::optional<int> status = parse_command_line(app, argc, argv)) return *status;
  if (schema_app.parsed()) return std::fputs(experiment_schema().c_str(), stdout) < 0 ? 1 : 0;
  if (sweep_app.parsed()) return sweep_command(sweep);
  if (report_app.parsed()) return report_command(report);
  if (plan_app.parsed()) return plan_command(plan);
  if (status_app.parsed()) return status_command(folder, json);
  if (release_app.parsed()) return release_command(folder, device);
  if (invite_app.parsed()) return invite_command(folder, device);
  if (revoke_app.parsed()) return revoke_command(folder, device);
  if (eval_app.parsed()) return eval_command(eval, json);
  if (predict_app.parsed()) return predict_command(predict);
  if (export_app.parsed()) return export_command(exported);
  if (generate_app.parsed()) return generate_command(generate, json);
  if (verify_app.parsed()) return verify_command(verify);
  if (audit_app.parsed()) return audit_command(audit, json);
  if (run_app.parsed()) return run_command(run);
  return check_command(check, check_json);
}

}  // namespace
}  // namespace baton

int baton_command_line(int argc, char** argv) {
  baton::raise_descriptor_limit();
  return baton::run_reporting_errors([&] {
    try {
      return baton::dispatch(argc, argv);
    } catch (const baton::Cancelled&) {
      return baton::kInterruptedStatus;
    }
  });
}
