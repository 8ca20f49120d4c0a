// `baton report`: one page on one run or several.
#include <algorithm>
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/monitor/comparison.h"
#include "baton/orchestrator/monitor/page.h"
#include "baton/orchestrator/records/run_files.h"
#include "baton/orchestrator/records/run_folder.h"

namespace baton {
namespace {

/// A run's folder stands for itself, and a sweep's for the runs in it.
std::vector<std::filesystem::path> runs_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> runs;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (RunFolder::holds_a_run(entry)) runs.push_back(entry);
  }
  std::ranges::sort(runs);
  if (!runs.empty() && !RunFolder::holds_a_run(folder)) return runs;
  RunFolder::require_run(folder);
  return {folder};
}

}  // namespace

int report_command(const ReportArguments& arguments) {
  if (const std::string ending = arguments.output.extension(); ending != ".html" && ending != ".htm")
    throw error(Code::usage, "--output must end in .html, but is {}", arguments.output.string());
  std::vector<std::filesystem::path> folders;
  for (const std::filesystem::path& folder : arguments.folders) {
    // DIR/* of a sweep also names its tables.
    if (arguments.folders.size() > 1 && std::filesystem::is_regular_file(folder)) {
      fmt::print(stderr, "Passing over {}, which is no folder\n", folder.string());
      continue;
    }
    for (const std::filesystem::path& run : runs_in(folder)) {
      if (std::ranges::none_of(folders,
                               [&](const auto& known) { return std::filesystem::equivalent(known, run); }))
        folders.push_back(run);
    }
  }
  if (folders.empty()) RunFolder::require_run(arguments.folders.at(0));
  check_output(arguments.output, {}, folders);
  write_text_file(arguments.output, render_page(Comparison::of(folders).page_data()));
  fmt::print("Wrote a report on {} run(s) to {}\n", folders.size(), arguments.output.string());
  return 0;
}

}  // namespace baton
