#include "baton/engine/platform/child_process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <sstream>
#include <thread>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/interruption.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

std::string locate(const std::string& program) {
  if (program.find('/') != std::string::npos) {
    if (access(program.c_str(), X_OK) == 0) return program;
    throw error(Code::file, "cannot run {}: {}", program, errno_text());
  }
  const char* path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "/usr/bin:/bin" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (std::string file = std::filesystem::path(folder) / program; access(file.c_str(), X_OK) == 0)
      return file;
  }
  throw error(Code::file, "cannot run {}: it is not on the PATH", program);
}

/// The ends of a pipe that holds the text; both -1 if there is none.
std::array<int, 2> pipe_with(const std::string& text) {
  std::array ends = {-1, -1};
  // More than a pipe holds would block.
  constexpr size_t kMostBytes = 60'000;
  if (text.size() > kMostBytes) throw error(Code::limit, "a program's input may have {} bytes", kMostBytes);
  if (!text.empty() &&
      (pipe2(ends.data(), O_CLOEXEC) != 0 || write(ends[1], text.data(), text.size()) != std::ssize(text)))
    throw error(Code::limit, "cannot make a pipe: {}", errno_text());
  return ends;
}

/// This process's environment without the hidden variables, as execve() takes it.
std::vector<char*> environment_without(const std::vector<std::string>& hidden_prefixes) {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const auto hides = [&](const std::string& prefix) {
      return std::string_view(*variable).starts_with(prefix);
    };
    if (std::ranges::none_of(hidden_prefixes, hides)) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c >= 0x80 ||
           std::string_view("_-+./:@,=").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char character : text) {
    if (character == '\'') {
      word += "'\\''";
    } else {
      word += character;
    }
  }
  return word + "'";
}

ChildProcess::ChildProcess(const std::vector<std::string>& arguments, const std::filesystem::path& log,
                           const Options& options) {
  const std::string program = locate(arguments.at(0));
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  const std::vector<char*> environment = environment_without(options.hidden_variables);
  const auto [read_end, write_end] = pipe_with(options.input);
  input_ = write_end;
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

  const pid_t parent = getpid();
  if (output >= 0) pid_ = fork();
  if (pid_ == 0) {
    die_with_parent();
    setpgid(0, 0);
    if (read_end >= 0) dup2(read_end, STDIN_FILENO);
    if (!options.logs_only_errors) dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    // A parent that died before die_with_parent() would never take this child with it.
    if (getppid() == parent) execve(program.c_str(), pointers.data(), environment.data());
    _exit(127);
  }
  const std::string reason = errno_text();
  if (read_end >= 0) close(read_end);
  if (options.closes_input || pid_ < 0) close_input();
  if (output < 0) throw error(Code::write, "cannot write {}: {}", log.string(), reason);
  close(output);
  if (pid_ < 0) throw error(Code::limit, "cannot start {}: {}", arguments[0], reason);
}

ChildProcess::~ChildProcess() {
  close_input();
  if (poll()) return;
  kill(pid_, SIGKILL);
  again_if_interrupted([&] { return waitpid(pid_, nullptr, 0); });
}

void ChildProcess::close_input() {
  if (input_ >= 0) close(input_);
  input_ = -1;
}

void ChildProcess::send_signal(int number) {
  if (!poll()) kill(pid_, number);
}

std::optional<int> ChildProcess::poll() {
  int status = 0;
  if (status_) return status_;
  const pid_t ended = waitpid(pid_, &status, WNOHANG);
  if (ended == pid_) status_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  // In a program that ignores SIGCHLD, a child ends without a status.
  if (ended < 0 && errno == ECHILD) status_ = EXIT_FAILURE;
  return status_;
}

std::optional<int> ChildProcess::wait(double timeout_ms) {
  // POSIX has no wait with a timeout.
  const double deadline_ms = monotonic_ms() + timeout_ms;
  while (!poll() && monotonic_ms() < deadline_ms) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  return status_;
}

}  // namespace baton
