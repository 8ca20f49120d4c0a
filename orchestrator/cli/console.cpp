#include "baton/orchestrator/cli/console.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "baton/engine/base/units.h"
#include "baton/engine/platform/doorbell.h"
#include "baton/orchestrator/hub/transfer.h"
#include "baton/orchestrator/run/narrator.h"

namespace baton {
namespace {

StopSource stop_source;

void request_stop(int /*signal*/) {
  // The first two are the run's to answer. A third is the way out if even its disk hangs.
  if (stop_source.requests() == 2) _exit(kInterruptedStatus);
  stop_source.request();
}

/// A closed pipe or a full disk must not end the run, so failures are ignored.
void print_error_line(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

}  // namespace

const StopSource& signalled_stop() { return stop_source; }

void Console::on_warning(const Warning& warning) { print_error_line(warning.render()); }

void Console::on_download(const Download& download) {
  constexpr int64_t kLeastShownBytes = 4 << 20;
  constexpr int64_t kBarWidth = 25;
  if (download.total_bytes < kLeastShownBytes || hub::is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS")) return;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  const int64_t steps = is_terminal ? 100 : 4;
  const int64_t percent = steps * download.bytes / download.total_bytes * (100 / steps);
  const std::string line = fmt::format("Downloading {} of {} [{:<{}}] {:>3}% of {}", download.file,
                                       download.model, std::string(percent * kBarWidth / 100, '#'), kBarWidth,
                                       percent, format_bytes(static_cast<double>(download.total_bytes)));
  if (line == shown_download_) return;
  shown_download_ = line;
  std::fputs((line + (is_terminal && percent < 100 ? "\r" : "\n")).c_str(), stderr);
}

void Console::on_start() { handle_stop_signals(request_stop); }

void QuietConsole::on_listening(const Invitation& invitation) {
  for (const std::string& line : invitation_lines(invitation)) print_error_line(line);
}

void QuietConsole::on_report(const Report& report) {
  if (const std::optional<std::string> line = waiting_line(report)) print_error_line(*line);
}

}  // namespace baton
