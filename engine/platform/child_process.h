// A program that this process started and that cannot outlive it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baton {

/// The text as one word of a shell's command.
std::string shell_word(const std::string& text);

class ChildProcess {
 public:
  struct Options {
    /// The child's standard output stays this process's.
    bool logs_only_errors;
    /// If not empty, the child's standard input has this, and then stays open while this object lives.
    std::string input;
    bool closes_input;
    /// The child inherits no environment variable whose name starts with one of these.
    std::vector<std::string> hidden_variables;
  };

  /// Runs `arguments[0]`, from the PATH unless it has a slash, in a process group of its own, so that Ctrl-C
  /// reaches only the parent, with its output appended to `log`. The child is killed when the calling thread
  /// ends.
  ChildProcess(const std::vector<std::string>& arguments, const std::filesystem::path& log,
               const Options& options = {});
  /// Kills the child if it still runs, and waits until it is gone.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  int pid() const { return pid_; }
  /// Does nothing once the child has ended, since its id may then be another process's.
  void send_signal(int number);
  /// Once the child has ended: its exit status, or minus the signal that killed it.
  std::optional<int> poll();
  /// As poll(), after waiting for up to `timeout_ms`.
  std::optional<int> wait(double timeout_ms);

 private:
  void close_input();

  int pid_ = -1;
  int input_ = -1;
  std::optional<int> status_;
};

}  // namespace baton
