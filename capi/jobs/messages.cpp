#include "messages.h"

#include <nlohmann/json.hpp>

#include "baton/engine/platform/system.h"

namespace baton::capi {

void Mailbox::post(const Json& message) {
  std::string text = dump(message);
  const std::scoped_lock lock(mutex_);
  if (!is_abandoned_) messages_.push_back(std::move(text));
  changed_.notify_all();
}

void Mailbox::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  changed_.notify_all();
}

void Mailbox::abandon() {
  const std::scoped_lock lock(mutex_);
  is_abandoned_ = true;
  messages_.clear();
}

std::optional<std::string> Mailbox::take(int timeout_ms) {
  std::unique_lock lock(mutex_);
  const auto has_news = [this] { return is_closed_ || !messages_.empty(); };
  if (!changed_.wait_for(lock, std::chrono::milliseconds(timeout_ms), has_news)) return std::nullopt;
  if (messages_.empty()) return R"({"event":"ended"})";
  std::string message = std::move(messages_.front());
  messages_.pop_front();
  return message;
}

void Messenger::post_text(const std::string& line) { mailbox_.post({{"event", "text"}, {"text", line}}); }

void Messenger::on_warning(const Warning& warning) {
  mailbox_.post({{"event", "warning"}, {"text", warning.render()}});
}

void Messenger::on_download(const Download& download) {
  const std::pair now(download.file, 100 * download.bytes / std::max<int64_t>(download.total_bytes, 1));
  if (now == downloaded_) return;
  downloaded_ = now;
  mailbox_.post({{"event", "download"},
                 {"model", download.model},
                 {"file", download.file},
                 {"bytes", download.bytes},
                 {"total_bytes", download.total_bytes}});
}

void Messenger::on_listening(const Invitation& invitation) {
  for (const std::string& line : invitation_lines(invitation)) post_text(line);
}

void Messenger::on_report(const Report& report) {
  if (const std::optional<std::string> line = waiting_line(report)) post_text(*line);
}

void TrainingMessenger::on_log_line(const std::string& json) {
  Json line = Json::parse(json);
  if (!line.contains("event")) line["event"] = line.contains("loss") ? "step" : "evaluation";
  mailbox().post(line);
}

bool TrainingMessenger::wants_progress(bool /*has_stepped*/) { return monotonic_ms() >= next_progress_ms_; }

void TrainingMessenger::show(const ProgressLine& progress) {
  constexpr double kIntervalMs = 200;
  next_progress_ms_ = monotonic_ms() + kIntervalMs;
  mailbox().post({{"event", "progress"},
                  {"step", progress.step},
                  {"steps", progress.steps},
                  {"text", progress.figures},
                  {"devices", progress.device_lines()}});
}

}  // namespace baton::capi
