#include "support/workbench.h"

#include <chrono>
#include <sstream>
#include <thread>

#include <fstream>
#include <set>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/platform/system.h"

namespace baton::test {

Names overrides(const Names& assignments) {
  Names arguments;
  for (const std::string& assignment : assignments) arguments.insert(arguments.end(), {"--set", assignment});
  return arguments;
}

Workbench::Workbench() {
  write_npy(*this / "x.npy", random_floats({43, 2, 8, 8}));
  write_npy(*this / "y.npy", random_labels({43}, 5));
}

ChildProcess& Workbench::start(const std::string& program, Names arguments, const std::string& log) {
  arguments.insert(arguments.begin(), own_executable().replace_filename(program));
  std::filesystem::remove(*this / log);
  return children_.emplace_back(arguments, *this / log);
}

Workbench::Result Workbench::finish(ChildProcess& process, const std::string& log) const {
  const std::optional<int> status = process.wait(kDeadlineMs);
  if (!status) throw std::runtime_error("a program did not end; it printed: " + read(log));
  return {*status, read(log)};
}

Workbench::Result Workbench::baton(const Names& arguments) {
  return finish(start("baton", arguments, "baton.log"), "baton.log");
}

ChildProcess& Workbench::start_run(const std::string& experiment, const std::string& out,
                                   const Names& arguments) {
  Names all = {"run", write(out + ".yaml", experiment), "--out", *this / out};
  all.insert(all.end(), arguments.begin(), arguments.end());
  if (std::ranges::count(all, "--metrics") == 0) all.insert(all.end(), {"--metrics", "127.0.0.1:0"});
  return start("baton", all, out + ".log");
}

Workbench::Result Workbench::run(const std::string& experiment, const std::string& out,
                                 const Names& arguments) {
  return finish(start_run(experiment, out, arguments), out + ".log");
}

TensorMap Workbench::train(const std::string& experiment, const std::string& out, const Names& arguments) {
  const Result result = run(experiment, out, arguments);
  if (result.status != 0)
    throw std::runtime_error(fmt::format("the run exited with {}: {}", result.status, result.output));
  return weights(out);
}

std::string Workbench::token(const std::string& out) const {
  wait_until([&] { return std::filesystem::exists(*this / out / "join-token"); }, "the join token");
  return read(out + "/join-token");
}

ChildProcess& Workbench::start_agent(const std::string& out, const std::string& name,
                                     const Names& arguments) {
  token(out);
  Names all = {"--name", name, "--state", *this / ("state-" + name), "--threads", "1"};
  all.insert(all.end(), arguments.begin(), arguments.end());
  if (std::ranges::count(all, "--join") == 0)
    all.insert(all.end(), {"--join", "@" + (*this / out / "join-token").string()});
  return start("baton-agent", all, name + ".log");
}

TensorMap Workbench::weights(const std::string& out) const {
  return read_safetensors(*this / out / "net.safetensors").tensors;
}

Json Workbench::summed_scores(const std::string& out) const {
  Json models = summary(out)["models"];
  for (Json& model : models) {
    for (const char* key : {"classes", "confusion", "f1", "roc_auc"}) model.erase(key);
  }
  return models;
}

std::vector<Json> Workbench::lines(const std::string& file) const {
  std::istringstream content(read(file));
  std::vector<Json> parsed;
  for (std::string line; std::getline(content, line) && !content.eof();) parsed.push_back(Json::parse(line));
  return parsed;
}

std::vector<Json> Workbench::events(const std::string& out, const std::string& kind) const {
  std::vector<Json> found = lines(out + "/events.jsonl");
  std::erase_if(found, [&](const Json& line) { return line["event"] != kind; });
  return found;
}

void Workbench::wait_for_step(const std::string& out, int64_t step) const {
  wait_until(
      [&] {
        const std::vector<Json> all = lines(out + "/metrics.jsonl");
        return !all.empty() && all.back()["step"] >= step;
      },
      fmt::format("step {}", step));
}

void Workbench::wait_for_event(const std::string& out, const std::string& kind, size_t count) const {
  wait_until([&] { return events(out, kind).size() >= count; }, fmt::format("{} '{}' events", count, kind));
}

bool is_running(int pid) {
  std::ifstream status(fmt::format("/proc/{}/stat", pid));
  std::string skipped;
  std::string state;
  return status >> skipped >> skipped >> state && state != "Z";
}

void Workbench::expect_no_agent_left(const std::string& out) const {
  for (const Json& line : events(out, "joined")) EXPECT_FALSE(is_running(line["pid"])) << line;
}

void Workbench::expect_each_step_once(const std::string& out) const {
  int64_t step = 0;
  std::set<int64_t> evaluated;
  for (const Json& line : lines(out + "/metrics.jsonl")) {
    ASSERT_EQ(line["step"], line.contains("test") ? step : ++step);
    ASSERT_TRUE(!line.contains("test") || evaluated.insert(step).second) << line;
  }
  EXPECT_EQ(summary(out)["steps"], step);
}

int Workbench::pid_of(const std::string& out, const std::string& device) const {
  int pid = 0;
  for (const Json& line : events(out, "joined"))
    pid = line["device"] == device ? line["pid"].get<int>() : pid;
  BATON_CHECK(pid > 0);
  return pid;
}

}  // namespace baton::test
