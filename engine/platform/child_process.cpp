#include "baton/engine/platform/child_process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include <algorithm>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton {

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c >= 0x80 ||
           std::string_view("_-+./:@,=").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char character : text) character == '\'' ? word += "'\\''" : word += character;
  return word + "'";
}

ChildProcess::ChildProcess(const std::vector<std::string>& arguments, const std::filesystem::path& log,
                           Logged logged) {
  if (access(arguments.at(0).c_str(), X_OK) != 0) {
    throw error(Code::file, "cannot run {}: {}", arguments[0], errno_text());
  }
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (output < 0) throw error(Code::write, "cannot write {}: {}", log.string(), errno_text());

  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0) {
    die_with_parent();
    setpgid(0, 0);
    if (logged == Logged::both_streams) dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    if (getppid() == parent) execv(pointers[0], pointers.data());
    _exit(127);
  }
  const std::string reason = errno_text();
  close(output);
  if (pid_ < 0) throw error(Code::limit, "cannot start {}: {}", arguments[0], reason);
}

ChildProcess::~ChildProcess() {
  if (poll()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::optional<int> ChildProcess::poll() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_;
}

std::optional<int> ChildProcess::wait(double timeout_ms) {
  // POSIX has no wait with a timeout.
  const double deadline_ms = monotonic_ms() + timeout_ms;
  while (!poll() && monotonic_ms() < deadline_ms) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  return status_;
}

}  // namespace baton
