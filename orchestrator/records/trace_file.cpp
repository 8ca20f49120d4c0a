#include "baton/orchestrator/records/trace_file.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

int64_t microseconds(double seconds) { return std::llround(seconds * 1e6); }

}  // namespace

TraceFile::TraceFile(std::filesystem::path file, const Experiment& experiment)
    : file_(std::move(file)), out_(file_) {
  if (!out_) throw error(Code::write, "cannot write {}: {}", file_.string(), errno_text());
  std::vector<Party> parties = {Party::orchestrator()};
  for (const Device& device : experiment.devices) parties.push_back(Party::device(device.name));
  for (const Party& party : parties) {
    const size_t process = processes_.size() + 1;
    processes_[party] = process;
    add({{"ph", "M"}, {"name", "process_name"}, {"pid", process}, {"args", {{"name", party.label()}}}});
    add({{"ph", "M"},
         {"name", "thread_name"},
         {"pid", process},
         {"tid", process},
         {"args", {{"name", party.is_orchestrator() ? "events" : "engine"}}}});
  }
}

void TraceFile::add(const Json& entry) {
  out_ << separator_ << dump(entry);
  separator_ = ",\n";
}

void TraceFile::take(double time_s, const Report& report) {
  if (const auto* work = std::get_if<WorkReport>(&report); work != nullptr && jobs_ < kMostJobs)
    add_jobs(*work);
  const auto* event = std::get_if<RunEvent>(&report);
  if (event == nullptr) return;
  add({{"ph", "i"},
       {"name", to_string(event->kind)},
       {"pid", 1},
       {"tid", 1},
       {"ts", microseconds(time_s)},
       {"args", {{"device", event->device}, {"detail", event->detail}}}});
  out_.flush();
}

void TraceFile::add_jobs(const WorkReport& report) {
  last_step_ = report.step;
  for (const auto& [device, work] : report.devices) {
    const size_t process = processes_.at(Party::device(device));
    for (const Span& span : work.spans) {
      Json arguments = {{"step", report.step}};
      if (span.stage >= 0) arguments["stage"] = span.stage;
      if (span.micro_batch >= 0) arguments["micro_batch"] = span.micro_batch;
      const int64_t start_us = microseconds(span.start_s);
      add({{"ph", "X"},
           {"name", span.name},
           {"cat", report.trains ? "training" : "other"},
           {"pid", process},
           {"tid", process},
           {"ts", start_us},
           {"dur", microseconds(span.start_s + span.seconds) - start_us},
           {"args", std::move(arguments)}});
      ++jobs_;
    }
  }
}

std::string TraceFile::finish() {
  out_ << "\n]\n" << std::flush;
  if (!out_) return fmt::format("warning: the trace {} could not be written whole", file_.string());
  return fmt::format("The trace{} is {}; open it in Perfetto",
                     jobs_ < kMostJobs ? "" : fmt::format(", which ends at step {},", last_step_),
                     file_.string());
}

}  // namespace baton
