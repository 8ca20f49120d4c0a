// What one start of an agent, and the ssh or Slurm program that started it, have added to the agent's log.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

class AgentLog {
 public:
  /// What the file holds by now is from earlier starts, and is ignored.
  explicit AgentLog(std::filesystem::path file);

  const std::filesystem::path& file() const { return file_; }

  /// Whether the agent itself has spoken, which shows that the launcher has got through.
  bool shows_the_agent() const;
  /// Whether ssh says that the server dropped the connection, or that the connection went silent.
  bool shows_a_dropped_connection() const;
  /// Whether ssh says that it could not reach the server at all.
  bool shows_an_unreachable_host() const;
  /// The line that best explains why the process ended. `remedy` follows it, unless it is the agent's own
  /// error, which has a hint of its own.
  std::string cause_of_exit(const std::string& remedy) const;

 private:
  std::vector<std::string> lines() const;

  std::filesystem::path file_;
  std::uintmax_t start_ = 0;
};

}  // namespace baton
