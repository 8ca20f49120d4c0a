#include "baton/orchestrator/launch/launcher.h"

#include <unistd.h>
#include <algorithm>
#include <cstdlib>
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/child_process.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

Names& operator+=(Names& words, const Names& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

std::string shell_line(const Names& words) {
  std::string line;
  for (const std::string& word : words) {
    // Only the other machine knows its home folder.
    line += word.starts_with("~/") ? "~/" + shell_word(word.substr(2)) : shell_word(word);
    line += &word == &words.back() ? "" : " ";
  }
  return line;
}

Address from_this_machine(Address bound) {
  if (bound.is_wildcard()) bound.host = bound.host == "::" ? "::1" : "127.0.0.1";
  return bound;
}

Names agent_words(const Device& device, const Rendezvous& run, bool reads_token) {
  const Device::Remote& remote = device.remote;
  const bool shares_files = device.launch != Device::Launch::ssh;
  const std::string own = own_executable().replace_filename("baton-agent");
  Names words = {!remote.agent.empty() ? remote.agent : (shares_files ? own : "baton-agent"), "--name",
                 device.name};
  words += reads_token ? Names{"--join", "-", "--until-eof"}
                       : Names{"--join", "@" + std::filesystem::absolute(run.token_file).string()};
  const auto is_stated = [&](const std::string& flag) {
    return std::ranges::any_of(
        remote.flags, [&](const std::string& word) { return word.substr(0, word.find('=')) == flag; });
  };
  if (shares_files && !is_stated("--state"))
    words += {"--state", std::filesystem::absolute(run.folder / "agents" / device.name)};
  // Several of these may share a machine, and must not all crowd on its fast cores.
  if (shares_files && !is_stated("--all-cores")) words.emplace_back("--all-cores");
  if (!device.is_local() && !is_stated("--wait") && !is_stated("--service")) words += {"--wait", "30s"};
  return words += remote.flags;
}

Launch local_launch(const Experiment& experiment, const Device& device, const Rendezvous& run) {
  Launch launch{agent_words(device, run, false)};
  launch.command += {"--orchestrator", from_this_machine(run.listening).text(), "--threads",
                     std::to_string(experiment.local_threads(device))};
  for (const std::filesystem::path& data : device.data_folders) launch.command += {"--data", data};
  return launch;
}

Launch ssh_launch(const Device& device, const Rendezvous& run) {
  // The first value of an option counts, so the user's come first.
  Launch launch{{"ssh"}, read_text_file(run.token_file, 4096)};
  launch.command += device.remote.options;
  launch.command += {"-T",
                     "-o",
                     "BatchMode=yes",
                     "-o",
                     "ConnectTimeout=20",
                     "--",
                     device.remote.host,
                     "exec " + shell_line(agent_words(device, run, true))};
  launch.remedy =
      fmt::format("check that 'ssh {}' works without a question, and that 'agent' names baton-agent there",
                  shell_word(device.remote.host));
  return launch;
}

/// Slurm reads a file's name as a pattern.
std::string literal_pattern(const std::string& name) {
  std::string pattern;
  for (const char character : name) pattern.append(character == '%' ? 2 : 1, character);
  return pattern;
}

Launch slurm_launch(const Device& device, const Rendezvous& run) {
  const std::filesystem::path folder =
      std::filesystem::weakly_canonical(std::filesystem::absolute(run.folder));
  const std::string job = "baton-" + Checksum().add((folder / device.name).string()).text().substr(0, 10);
  const bool is_step = std::getenv("SLURM_JOB_ID") != nullptr;
  Launch launch{
      .command = {is_step ? "srun" : "sbatch", "--job-name=" + job, "--nodes=1", "--ntasks=1"},
      .remedy = "check its 'options' against sinfo, and that the nodes see baton-agent and the run folder"};
  if (device.threads > 0) launch.command.push_back(fmt::format("--cpus-per-task={}", device.threads));
  // With 0, a step shares the allocation's memory. By default it would keep the other steps waiting for it.
  const auto asks_memory = [](const std::string& word) { return word.starts_with("--mem"); };
  if ((is_step || device.memory_bytes > 0) && std::ranges::none_of(device.remote.options, asks_memory))
    launch.command.push_back(fmt::format("--mem={}M", ceil_div(device.memory_bytes, int64_t{1} << 20U)));
  if (is_step) {
    launch.command.emplace_back("--exact");
    (launch.command += device.remote.options) +=
        {"sh", "-c", "exec " + shell_line(agent_words(device, run, true))};
    launch.input = read_text_file(run.token_file, 4096);
    return launch;
  }
  // A job of an earlier start may still be leaving, and holds the same key.
  launch.command += {"--wait",
                     "--requeue",
                     "--dependency=singleton",
                     "--signal=B:TERM@60",
                     "--open-mode=append",
                     "--output=" + literal_pattern(folder / "agents" / device.name / "log")};
  launch.command += device.remote.options;
  launch.input = "#!/bin/sh\nexec " + shell_line(agent_words(device, run, false)) + "\n";
  launch.is_script = true;
  launch.cancel = {"scancel", "--name=" + job, fmt::format("--user={}", getuid())};
  return launch;
}

}  // namespace

Launch launch_of(const Experiment& experiment, const Device& device, const Rendezvous& run) {
  if (device.is_local()) return local_launch(experiment, device, run);
  return device.launch == Device::Launch::ssh ? ssh_launch(device, run) : slurm_launch(device, run);
}

std::string join_instruction(const Device& device, const Rendezvous& run, bool owns_data) {
  const std::string file = std::filesystem::absolute(run.token_file);
  const bool is_here = run.listening.is_loopback();
  return fmt::format(
      "Unless it is running, {}start '{}' with: {}{}", is_here ? "" : "copy " + file + " to its device, and ",
      device.name,
      shell_line({"baton-agent", "--join", is_here ? "@" + file : "@join-token", "--name", device.name}),
      owns_data ? " --data DIR" : "");
}

std::string listening_advice(const Experiment& experiment, const Rendezvous& run) {
  if (!run.listening.is_loopback() || std::ranges::all_of(experiment.devices, &Device::is_local)) return "";
  return "Only this machine can connect. For others, run with --listen 0.0.0.0:PORT, open that TCP port, and "
         "copy the "
         "token to agents that you start.";
}

}  // namespace baton
