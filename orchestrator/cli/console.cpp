#include "baton/orchestrator/cli/console.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "baton/engine/platform/doorbell.h"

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

void Console::on_start() { handle_stop_signals(request_stop); }

Names invitation_lines(const Invitation& invitation) {
  Names lines;
  if (!invitation.address.is_loopback()) {
    lines.push_back(fmt::format("The token sends agents to {}; --advertise names another address",
                                invitation.address.text()));
  }
  for (const auto& [device, instruction] : invitation.instructions) lines.push_back(instruction);
  if (!invitation.advice.empty()) lines.push_back(invitation.advice);
  return lines;
}

void QuietConsole::on_listening(const Invitation& invitation) {
  for (const std::string& line : invitation_lines(invitation)) print_error_line(line);
}

void QuietConsole::on_report(const Report& report) {
  const auto* event = std::get_if<RunEvent>(&report);
  if (event == nullptr) return;
  switch (event->kind) {
    case EventKind::waiting:
      print_error_line(fmt::format("Waiting for '{}'", event->device));
      break;
    case EventKind::measuring:
      print_error_line("Measuring the devices and their links");
      break;
    case EventKind::refused:
      print_error_line("Refused " + event->detail);
      break;
    case EventKind::lost:
      print_error_line(fmt::format("Lost '{}': {}", event->device, event->detail));
      break;
    case EventKind::slow:
      print_error_line("Still waiting: " + event->detail);
      break;
    default:
      break;
  }
}

}  // namespace baton
