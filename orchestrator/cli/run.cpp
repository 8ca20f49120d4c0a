// `baton run`: a new run, or one that goes on.
#include <fmt/chrono.h>
#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/cli/run_shell.h"
#include "baton/orchestrator/cli/survey.h"
#include "baton/orchestrator/experiment/resume.h"

namespace baton {
namespace {

std::filesystem::path choose_folder(const RunArguments& arguments) {
  if (!arguments.out.empty()) return arguments.out;
  const std::filesystem::path& file = arguments.experiment.file;
  if (arguments.resume) {
    std::filesystem::path folder = file.has_parent_path() ? file.parent_path() : ".";
    if (file.filename() == "experiment.yaml" && RunFolder::holds_a_run(folder)) return folder;
    throw error(Code::usage, "--resume needs the run's folder")
        .hint("add --out DIR, or run DIR/experiment.yaml");
  }
  const std::string stem =
      fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", file.stem().string(), fmt::localtime(std::time(nullptr)));
  std::filesystem::path folder = stem;
  for (int count = 2; std::filesystem::exists(folder); ++count) folder = fmt::format("{}-{}", stem, count);
  return folder;
}

}  // namespace

int run_command(const RunArguments& given) {
  const double start_ms = monotonic_ms();
  RunArguments arguments = given;
  const std::filesystem::path& folder = arguments.out = choose_folder(given);
  const Experiment experiment = arguments.experiment.load(
      Survey(folder, arguments.resume ? Survey::Occasion::resumed_run : Survey::Occasion::new_run,
             arguments.listening, stdout)
          .asker());
  std::unique_ptr<FileLock> lock;
  // With no run there yet, --resume starts one, so a job that may be restarted can always pass it.
  if (arguments.resume && RunFolder::holds_a_run(folder)) {
    lock = lock_run_folder(folder);
    const Json summary = RunFolder::read_summary(folder);
    check_same_run(experiment, folder);
    const bool has_weights = std::ranges::all_of(experiment.objective.parts, [&](const Part& part) {
      return !part.changes() || std::filesystem::exists(folder / (part.name + ".safetensors"));
    });
    if (has_weights && summary.value("status", "") == "finished" &&
        (summary["steps"] == experiment.steps() || summary.value("stopped_early", Json()) == true)) {
      fmt::print("The run in {} has already finished its {} steps\n", folder.string(),
                 summary["steps"].dump());
      return 0;
    }
  } else {
    if (arguments.resume && std::filesystem::exists(folder / "events.jsonl"))
      throw error(Code::file, "cannot resume the run in {}: its experiment.yaml or sources.json is missing",
                  folder.string());
    RunFolder::check_free(folder, experiment);
  }
  const Program program(experiment);
  report_custody(program);
  stop_signals();
  return RunShell(arguments, program, std::move(lock), start_ms).run();
}

}  // namespace baton
