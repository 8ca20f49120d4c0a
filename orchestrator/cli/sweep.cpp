// `baton sweep`: a run for each combination. Each is a process of its own, so that no failure of one can end
// the sweep.
#include <fmt/ranges.h>
#include <csignal>
#include <sstream>
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/child_process.h"
#include "baton/engine/platform/doorbell.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/experiment/grid.h"
#include "baton/orchestrator/monitor/comparison.h"
#include "baton/orchestrator/monitor/page.h"
#include "baton/orchestrator/records/run_files.h"

namespace baton {
namespace {

Names command_for(const TrainingOptions& common, const std::filesystem::path& folder,
                  const Names& assignments) {
  Names words = {own_executable(), "run", "--resume", "--out=" + folder.string()};
  for (const Names* list : {&common.experiment.overrides, &assignments}) {
    for (const std::string& assignment : *list) words.push_back("--set=" + assignment);
  }
  for (const auto& [flag, address] : {std::pair{"--listen=", common.listening.listen},
                                      {"--advertise=", common.listening.advertise},
                                      {"--web=", common.listening.web.address},
                                      {"--metrics=", common.metrics}}) {
    if (address) words.push_back(flag + address->text());
  }
  const WebOptions& web = common.listening.web;
  for (const auto& [flag, text] : {std::pair{"--token-from=", common.listening.token_from.string()},
                                   {"--web-url=", web.url},
                                   {"--certificate=", web.certificate},
                                   {"--certificate-key=", web.certificate_key}}) {
    if (!text.empty()) words.push_back(flag + text);
  }
  words.insert(words.end(), {"--", common.experiment.path});
  return words;
}

/// Runs one command, passes on what it writes to standard error, and keeps its error in `failure`. Returns
/// the exit status.
int run_to_its_end(const Names& command, const std::filesystem::path& log, std::string& failure) {
  constexpr double kChildPollMs = 20;
  ChildProcess child(command, log, {.logs_only_errors = true});
  const Doorbell& signals = stop_signals();
  bool is_interrupted = false;
  std::optional<int> status = child.wait(kChildPollMs);
  while (!status) {
    if (signals.answer()) {
      is_interrupted = true;
      kill(child.pid(), SIGINT);
    }
    status = child.wait(kChildPollMs);
  }
  std::istringstream lines(read_text_file(log, 1 << 26));
  std::filesystem::remove(log);
  for (std::string line; std::getline(lines, line);) {
    fmt::print(stderr, "{}\n", line);
    if (line.find("error[") != std::string::npos) failure = line;
  }
  if (is_interrupted || *status == kInterruptedStatus) return kInterruptedStatus;
  if (*status != 0 && failure.empty())
    failure = *status < 0 ? fmt::format("it was killed by signal {}", -*status)
                          : fmt::format("it exited with {}", *status);
  return *status;
}

void report_sweep_results(const Grid& grid, const std::vector<Comparison::Run>& runs,
                          const std::filesystem::path& out) {
  const Comparison comparison(grid.keys, runs);
  write_text_file(out / "runs.csv", comparison.runs_csv());
  write_text_file(out / "summary.csv", comparison.groups_csv());
  write_text_file(out / "report.html", render_page(comparison.page_data()));
  fmt::print("\n");
  comparison.print();
  for (const Comparison::Run& run : runs) {
    if (!run.failure.empty())
      fmt::print("Failed with {}: {}\n", fmt::join(grid.assignments(run.settings), ", "), run.failure);
  }
  fmt::print("report.html, runs.csv and summary.csv are in {}\n", out.string());
}

}  // namespace

int sweep_command(const SweepArguments& arguments) {
  const Grid grid(arguments.variations);
  const std::filesystem::path& out = arguments.common.folder;
  // A mistake in the file or its changes surfaces once, and not in every run.
  load_document(arguments.common.experiment.path, arguments.common.experiment.overrides);
  check_sweep_folder_is_free(out);
  make_folder(out);
  const FileLock lock(out / kSweepLock);
  if (!lock.acquired()) throw error(Code::usage, "another sweep is running in {}", out.string());
  std::filesystem::remove(out / "errors.log");

  std::vector<Comparison::Run> runs;
  for (const Names& point : grid.points)
    runs.push_back({grid.folder_name(point), out / grid.folder_name(point), point});
  TrainingOptions common = arguments.common;
  Ints statuses;
  for (Comparison::Run& run : runs) {
    const Names assignments = grid.assignments(run.settings);
    fmt::print("\nRun {} of {}: {}\n", statuses.size() + 1, runs.size(), fmt::join(assignments, ", "));
    std::fflush(stdout);
    statuses.push_back(
        run_to_its_end(command_for(common, run.folder, assignments), out / "errors.log", run.failure));
    if (statuses.back() == kInterruptedStatus) break;
    // Each run takes the tokens of the one before, so that agents that were started by hand can stay, and a
    // revoked one stays out.
    if (std::filesystem::exists(run.folder / "join-token")) common.listening.token_from = run.folder;
  }

  const auto all_are = [&](int status) {
    return std::ranges::count(statuses, status) == std::ssize(statuses);
  };
  if (all_are(exit_status(Code::usage)))
    throw error(Code::usage, "no run of the sweep could start, so its tables stay as they were");
  report_sweep_results(grid, runs, out);
  if (statuses.back() == kInterruptedStatus) {
    fmt::print("The same command goes on with the sweep\n");
    return kInterruptedStatus;
  }
  return all_are(0) ? 0 : 1;
}

}  // namespace baton
