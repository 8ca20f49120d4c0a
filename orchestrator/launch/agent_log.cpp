#include "baton/orchestrator/launch/agent_log.h"

#include <algorithm>
#include <fstream>

namespace baton {
namespace {

using Lines = std::vector<std::string>;

bool has(const std::string& line, std::string_view phrase) { return line.find(phrase) != std::string::npos; }

bool has_any(const std::string& line, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view phrase) { return has(line, phrase); });
}

}  // namespace

AgentLog::AgentLog(std::filesystem::path file) : file_(std::move(file)) {
  std::error_code failure;
  const std::uintmax_t size = std::filesystem::file_size(file_, failure);
  if (!failure) start_ = size;
}

// An indented line, such as a hint or the text of an exception, is joined to the line before it.
Lines AgentLog::lines() const {
  // The run's loop reads this, and must not be held up by a log that has grown for days.
  constexpr std::uintmax_t kMostBytes = 64 << 10;
  std::error_code failure;
  const std::uintmax_t size = std::filesystem::file_size(file_, failure);
  if (failure || size <= start_) return {};
  std::ifstream stream(file_);
  stream.seekg(static_cast<std::streamoff>(size - std::min(size - start_, kMostBytes)));
  Lines lines;
  for (std::string line; std::getline(stream, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with("  ") && !lines.empty()) {
      lines.back() += ";" + line.substr(1);
    } else if (!line.empty()) {
      lines.push_back(line);
    }
  }
  return lines;
}

bool AgentLog::shows_the_agent() const {
  return std::ranges::any_of(lines(), [](const std::string& line) {
    return has_any(line, {"dialling the orchestrator", "pausing until", "waiting for"});
  });
}

// ssh exits with 255 whatever went wrong, so only its last words tell a passing fault from a wrong key. A
// server past its MaxStartups closes or resets new connections.
bool AgentLog::shows_a_dropped_connection() const {
  const Lines all = lines();
  return !all.empty() &&
         has_any(all.back(), {"exchange_identification", "Connection closed by", "Connection reset by",
                              "closed by remote host", "Timeout, server", "Broken pipe"});
}

bool AgentLog::shows_an_unreachable_host() const {
  const Lines all = lines();
  return !all.empty() &&
         has_any(all.back(), {"ssh: connect to host", "timed out", "Could not resolve hostname"});
}

std::string AgentLog::cause_of_exit(const std::string& remedy) const {
  const Lines all = lines();
  const auto own_error =
      std::find_if(all.rbegin(), all.rend(), [](const std::string& line) { return has(line, "error["); });
  if (own_error != all.rend()) return *own_error;

  // A launcher's first complaint is the cause of its later ones. srun also reports the mere exit as an error.
  const auto complaint = std::ranges::find_if(all, [](const std::string& line) {
    return has_any(line, {"error", "terminate called"}) && !has(line, "task 0: Exited");
  });
  std::string cause = "nothing";
  if (complaint != all.end()) {
    cause = *complaint;
  } else if (!all.empty()) {
    cause = all.back();
  }
  return remedy.empty() ? cause : cause + "; " + remedy;
}

}  // namespace baton
