#include "baton/agent/shell/owner_log.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/agent/worker/tell.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr int kOwnerLogVersion = 1;

std::string log_line(const std::string& event, const nlohmann::ordered_json& details) {
  nlohmann::ordered_json line = {{"time", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
                                 {"event", event}};
  line.update(details);
  return line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace

OwnerLog::OwnerLog(const std::filesystem::path& file) : file_(file) {
  make_folder(file.parent_path());
  if (std::error_code ignored; !std::filesystem::exists(file, ignored))
    write_text_file(file, "", Readers::owner);
  stream_.open(file, std::ios::app);
  if (!stream_) throw error(Code::write, "cannot write the owner's log {}: {}", file.string(), errno_text());
  printer_.print(log_line("started", {{"version", kOwnerLogVersion}}));
}

void OwnerLog::write(const std::string& line) {
  stream_ << line << '\n' << std::flush;
  if (!stream_ && !has_failed_)
    tell(fmt::format("warning: lines are missing from {}: {}", file_.string(), errno_text()));
  has_failed_ = !stream_;
  stream_.clear();
}

void OwnerLog::note(const std::string& event, const Permissions& what) {
  printer_.print(log_line(event, {{"what", what}}));
}

void OwnerLog::note_sent(const Party& to, const Message& message) {
  constexpr double kIntervalMs = 5000;
  if (const auto* description = std::get_if<Description>(&message)) {
    const char* survey =
        description->sources[kTraining].sum_answer.empty() ? "statistics" : "masked statistics";
    const char* what = description->is_blinding() ? "the others' ids, blinded" : "description";
    printer_.print(
        log_line("sent", {{"to", to.label()}, {"what", description->is_survey() ? survey : what}}));
  }
  if (const auto* failure = std::get_if<Failure>(&message))
    printer_.print(log_line("sent", {{"to", to.label()}, {"what", "failure"}, {"text", failure->message}}));
  count_crossing(unwritten_, to, message);
  if (const auto* done = std::get_if<OrderDone>(&message)) {
    for (const std::string& name : keys_of(done->metrics)) ++figures_[to][name];
    if (done->gradient_norm != 0) ++figures_[to]["gradient norm"];
    if (!done->checksums.empty()) ++figures_[to]["checksums"];
  }
  if (std::holds_alternative<Norms>(message)) ++figures_[to]["gradient norms"];
  const bool ends_some_work =
      std::holds_alternative<OrderDone>(message) || std::holds_alternative<Heartbeat>(message);
  if (!ends_some_work) return;
  const auto is_new = [&](const auto& entry) { return !seen_.contains(entry.first); };
  if (monotonic_ms() > written_ms_ + kIntervalMs || std::ranges::any_of(unwritten_, is_new)) write_counts();
}

void OwnerLog::write_counts() {
  std::map<std::string, nlohmann::ordered_json> by_receiver;
  for (const auto& [key, traffic] : unwritten_) {
    by_receiver[key.first.label()][key.second] = {{"count", traffic.tensors}, {"bytes", traffic.bytes}};
    seen_.insert(key);
  }
  for (const auto& [receiver, tensors] : by_receiver)
    printer_.print(log_line("sent", {{"to", receiver}, {"tensors", tensors}}));
  for (const auto& [receiver, counts] : figures_)
    printer_.print(log_line("sent", {{"to", receiver.label()}, {"figures", counts}}));
  unwritten_.clear();
  figures_.clear();
  written_ms_ = monotonic_ms();
}

}  // namespace baton
