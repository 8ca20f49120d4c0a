#include "baton/orchestrator/cli/display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "baton/engine/platform/system.h"

namespace baton {
namespace {

/// A closed pipe must not end the run, so failures are ignored.
void write_out(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

winsize terminal_size() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0) return size;
  return {.ws_row = 24, .ws_col = 80};
}

bool can_redraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// Cuts a line so that it takes one row. Its bytes are never fewer than its columns.
std::string fitted(std::string line, size_t columns) {
  std::ranges::replace_if(
      line, [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
  while (columns > 0 && columns < line.size() && (line[columns] & 0xc0) == 0x80) --columns;
  return line.substr(0, columns);
}

}  // namespace

Display::Display() : is_terminal_(can_redraw()) {}

std::string Display::erasure() {
  if (shown_lines_ == 0) return "";
  const std::string up = shown_lines_ > 1 ? fmt::format("\x1b[{}A", shown_lines_ - 1) : "";
  shown_lines_ = 0;
  return up + "\r\x1b[J";
}

void Display::say(const std::string& line) { write_out(erasure() + line + "\n"); }

bool Display::wants_progress(bool has_stepped) {
  return (has_stepped || is_terminal_) && monotonic_ms() >= next_draw_ms_;
}

void Display::show(const ProgressLine& progress) {
  next_draw_ms_ = monotonic_ms() + (is_terminal_ ? 200 : 5000);
  const std::string figures = " " + progress.figures;
  const winsize screen = terminal_size();
  const size_t columns = screen.ws_col - 1;
  const size_t width = std::clamp<size_t>(columns - std::min(columns, figures.size() + 2), 5, 20);
  const auto filled = static_cast<size_t>(static_cast<double>(width) * static_cast<double>(progress.step) /
                                          static_cast<double>(progress.steps));
  const std::string line = "[" + std::string(filled, '#') + std::string(width - filled, '.') + "]" + figures;
  if (!is_terminal_) {
    write_out(line + "\n");
    return;
  }
  std::string text = erasure() + fitted(line, columns);
  shown_lines_ = 1;
  for (const std::string& row : progress.device_lines()) {
    if (shown_lines_ + 1 >= screen.ws_row) break;
    text += "\n" + fitted(row, columns);
    ++shown_lines_;
  }
  write_out(text);
}

}  // namespace baton
