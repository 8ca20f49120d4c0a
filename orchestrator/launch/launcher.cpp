#include "baton/orchestrator/launch/launcher.h"

#include <unistd.h>
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/child_process.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

void append(Names& words, const Names& more) { words.insert(words.end(), more.begin(), more.end()); }

bool has_prefix(const Names& words, std::string_view prefix) {
  return std::ranges::any_of(words, [&](const std::string& word) { return word.starts_with(prefix); });
}

std::string shell_line(const Names& words) {
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += " ";
    // Only the other machine knows its home folder.
    line += word.starts_with("~/") ? "~/" + shell_word(word.substr(2)) : shell_word(word);
  }
  return line;
}

Address from_this_machine(Address bound) {
  if (bound.is_wildcard()) bound.host = bound.host == "::" ? "::1" : "127.0.0.1";
  return bound;
}

/// How an agent gets the token. One that reads it from its input also ends when that input does.
enum class TokenFrom : uint8_t { file, input };

std::string agent_program(const Device& device, const Rendezvous& run) {
  if (!device.remote.agent.empty()) return device.remote.agent;
  if (device.launch == Device::Launch::ssh) return "baton-agent";
  return run.agent_program.empty() ? own_executable().replace_filename("baton-agent") : run.agent_program;
}

/// The --state of an agent that sees the run folder. A local agent's flags cannot name another.
std::filesystem::path state_folder(const Device& device, const Rendezvous& run) {
  return std::filesystem::absolute(run.folder / "agents" / device.name);
}

Names agent_command(const Device& device, const Rendezvous& run, TokenFrom token) {
  const Names& flags = device.remote.flags;
  const auto is_stated = [&](const std::string& flag) {
    return std::ranges::count(flags, flag) > 0 || has_prefix(flags, flag + "=");
  };
  Names words = {agent_program(device, run), "--name", device.name};
  if (token == TokenFrom::input) {
    append(words, {"--join", "-", "--until-eof"});
  } else {
    append(words, {"--join", "@" + std::filesystem::absolute(run.token_file).string()});
  }
  const bool sees_run_folder = device.launch != Device::Launch::ssh;
  if (sees_run_folder && !is_stated("--state")) append(words, {"--state", state_folder(device, run)});
  // Several such agents may share a machine, and must not all crowd on its fast cores.
  if (sees_run_folder && !is_stated("--all-cores")) words.emplace_back("--all-cores");
  if (!device.is_local() && !is_stated("--wait") && !is_stated("--service")) append(words, {"--wait", "30s"});
  append(words, flags);
  return words;
}

Launch local_launch(const Experiment& experiment, const Device& device, const Rendezvous& run) {
  Launch launch{.command = agent_command(device, run, TokenFrom::file)};
  append(launch.command, {"--orchestrator", from_this_machine(run.listening).text(), "--threads",
                          std::to_string(experiment.local_threads(device))});
  for (const std::filesystem::path& data : device.data_folders) append(launch.command, {"--data", data});
  return launch;
}

Launch ssh_launch(const Device& device, const Rendezvous& run) {
  const std::string& host = device.remote.host;
  Launch launch{.command = {"ssh"},
                .input = read_text_file(run.token_file, 4096),
                .ssh_host = host.substr(host.rfind('@') + 1),
                .remedy = fmt::format(
                    "check that 'ssh {}' works without a question, and that 'agent' names baton-agent there",
                    shell_word(host))};
  // The first value of an option counts, so the user's come first.
  append(launch.command, device.remote.options);
  append(launch.command, {"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20"});
  // The connection carries nothing for hours. These probes keep a firewall from forgetting it, and end ssh
  // after two minutes without an answer.
  append(launch.command, {"-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=8"});
  append(launch.command, {"--", host, "exec " + shell_line(agent_command(device, run, TokenFrom::input))});
  return launch;
}

/// Slurm reads a file's name as a pattern.
std::string literal_pattern(const std::string& name) {
  std::string pattern;
  for (const char character : name) pattern.append(character == '%' ? 2 : 1, character);
  return pattern;
}

/// The number at the end of a variable such as "4" or "a100:4", or 0 if it is not set.
int64_t count_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return 0;
  const std::string_view text = value;
  int64_t count = 0;
  std::from_chars(text.data() + (text.rfind(':') + 1), text.data() + text.size(), count);
  return count;
}

/// How many GPUs the allocation has, as far as its variables tell. Those of `salloc --gres` tell nothing.
int64_t allocated_gpus() {
  const int64_t per_node = std::max(count_in("SLURM_GPUS_ON_NODE"), count_in("SLURM_GPUS_PER_NODE"));
  if (const int64_t total = count_in("SLURM_GPUS"); total > 0) return total;
  if (per_node > 0) return per_node * std::max<int64_t>(count_in("SLURM_JOB_NUM_NODES"), 1);
  return count_in("SLURM_GPUS_PER_TASK") * count_in("SLURM_NTASKS");
}

bool states_gpus(const Device& device) {
  const Names& options = device.remote.options;
  return has_prefix(options, "--gres=") || std::ranges::count(options, "--gres") > 0 ||
         has_prefix(options, "--gpus") || has_prefix(options, "-G") || has_prefix(options, "--tres-per-task");
}

// By default a step takes all of its job's GPUs, and the next step waits for them for ever. So a device that
// needs a GPU asks for one, and those that can use one share out the rest in the experiment's order.
Names gpu_options(const Experiment& experiment, const Device& device) {
  const auto needs_gpu = [](const Device& other) { return other.backend.starts_with("cuda"); };
  if (states_gpus(device)) return {};
  if (needs_gpu(device)) return {"--gres=gpu:1"};
  if (device.backend != "auto") return {"--gres=none"};

  int64_t steps = 0;
  int64_t taken = 0;
  bool is_earlier = true;
  for (const Device& other : experiment.devices) {
    if (other.name == device.name) is_earlier = false;
    if (other.launch != Device::Launch::slurm) continue;
    ++steps;
    if (states_gpus(other) || needs_gpu(other) || (is_earlier && other.backend == "auto")) ++taken;
  }
  if (taken < allocated_gpus()) return {"--gres=gpu:1"};
  // The only step keeps no other waiting, and may find GPUs that the variables do not show.
  if (steps == 1) return {};
  return {"--gres=none"};
}

/// Whether this process was itself started by srun. Slurm numbers the shell of salloc, and a batch script,
/// just below 2^32, and neither holds any of the job's resources.
bool is_inside_a_step() {
  constexpr int64_t kFirstSpecialStep = 0xfffffff0;
  return std::getenv("SLURM_STEP_ID") != nullptr && count_in("SLURM_STEP_ID") < kFirstSpecialStep;
}

/// Adds what makes `launch` a step of the allocation that this process runs in.
void make_step(Launch& launch, const Experiment& experiment, const Device& device, const Rendezvous& run) {
  launch.command.emplace_back("--exact");
  // The orchestrator's own step holds the resources that the agent's step would wait for. Elsewhere steps
  // should not overlap, so that each has its own cores and GPU.
  if (is_inside_a_step()) launch.command.emplace_back("--overlap");
  append(launch.command, gpu_options(experiment, device));
  // srun would take the job's GPUs, and the cores of the orchestrator's step, as this step's request.
  launch.hidden_variables = {"SLURM_CPU_BIND"};
  if (states_gpus(device) || !gpu_options(experiment, device).empty())
    launch.hidden_variables.emplace_back("SLURM_GPUS");
  append(launch.command, device.remote.options);
  append(launch.command, {"sh", "-c", "exec " + shell_line(agent_command(device, run, TokenFrom::input))});
  launch.input = read_text_file(run.token_file, 4096);
}

Launch slurm_launch(const Experiment& experiment, const Device& device, const Rendezvous& run) {
  const std::filesystem::path folder =
      std::filesystem::weakly_canonical(std::filesystem::absolute(run.folder));
  const std::string job = "baton-" + Checksum().add((folder / device.name).string()).text().substr(0, 10);
  const bool is_step = std::getenv("SLURM_JOB_ID") != nullptr;
  Launch launch{
      .command = {is_step ? "srun" : "sbatch", "--job-name=" + job, "--nodes=1", "--ntasks=1"},
      .remedy = "check its 'options' against sinfo, and that the nodes see baton-agent and the run folder"};
  if (device.threads > 0) launch.command.push_back(fmt::format("--cpus-per-task={}", device.threads));
  // With 0, a step shares the allocation's memory. By default it would keep the other steps waiting for it.
  if ((is_step || device.memory_bytes > 0) && !has_prefix(device.remote.options, "--mem"))
    launch.command.push_back(fmt::format("--mem={}M", ceil_div(device.memory_bytes, int64_t{1} << 20U)));
  if (is_step) {
    make_step(launch, experiment, device, run);
    return launch;
  }
  // A job of an earlier start may still be leaving, and holds the same key, so this one waits (singleton).
  append(launch.command,
         {"--wait", "--requeue", "--dependency=singleton", "--signal=B:TERM@60", "--open-mode=append",
          "--output=" + literal_pattern(folder / "agents" / device.name / "log")});
  append(launch.command, device.remote.options);
  launch.input = "#!/bin/sh\nexec " + shell_line(agent_command(device, run, TokenFrom::file)) + "\n";
  launch.is_script = true;
  launch.cancel = {"scancel", "--name=" + job, fmt::format("--user={}", getuid())};
  return launch;
}

}  // namespace

Launch launch_of(const Experiment& experiment, const Device& device, const Rendezvous& run) {
  if (device.is_local()) return local_launch(experiment, device, run);
  if (device.launch == Device::Launch::ssh) return ssh_launch(device, run);
  return slurm_launch(experiment, device, run);
}

void hand_over_checked_pictures(const Device& device, const Rendezvous& run) {
  if (!device.checked_pictures) return;
  const std::filesystem::path folder = state_folder(device, run);
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (!failure) CheckedPictures::save(folder / kCheckedPicturesFile, *device.checked_pictures);
}

std::string join_instruction(const Device& device, const Rendezvous& run, bool owns_data) {
  const std::string file = std::filesystem::absolute(run.token_file);
  const std::string data = owns_data ? " --data DIR" : "";
  const auto command = [&](const std::string& token) {
    return shell_line({"baton-agent", "--join", "@" + token, "--name", device.name}) + data;
  };
  if (run.listening.is_loopback())
    return fmt::format("Unless it is running, start '{}' with: {}", device.name, command(file));
  return fmt::format("Unless it is running, copy {} to its device, and start '{}' with: {}", file,
                     device.name, command("join-token"));
}

std::string listening_advice(const Experiment& experiment, const Rendezvous& run) {
  const auto dials = [](const Device& device) { return !device.is_local() && !device.is_browser(); };
  if (!run.listening.is_loopback() || std::ranges::none_of(experiment.devices, dials)) return "";
  return "Only this machine can connect. For others, run with --listen 0.0.0.0:PORT, open that TCP port, and "
         "copy the token to agents that you start.";
}

}  // namespace baton
