// What a job tells its caller, as lines of JSON. docs/library.md lists them.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/run/narrator.h"

namespace baton::capi {

/// Any thread may use it. Posting never waits, so a slow reader does not slow the run.
class Mailbox {
 public:
  void post(const Json& message);
  /// The job has ended.
  void close();
  /// Nobody will read any more.
  void abandon();
  /// Nothing if the time has passed. Once it is closed and empty, it gives the message `ended`.
  std::optional<std::string> take(int timeout_ms);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> messages_;
  bool is_closed_ = false;
  bool is_abandoned_ = false;
};

/// For the commands that do not train.
class Messenger : public Observer {
 public:
  explicit Messenger(Mailbox& mailbox) : mailbox_(mailbox) {}

  void on_warning(const Warning& warning) override;
  void on_download(const Download& download) override;
  void on_listening(const Invitation& invitation) override;
  void on_report(const Report& report) override;

 protected:
  void post_text(const std::string& line);
  Mailbox& mailbox() { return mailbox_; }

 private:
  Mailbox& mailbox_;
  /// The file and the percentage that were last told.
  std::pair<std::string, int64_t> downloaded_;
};

class TrainingMessenger final : public Messenger, private Screen {
 public:
  using Messenger::Messenger;

  void on_listening(const Invitation& invitation) override { narrator_.on_listening(invitation); }
  void on_training(const TrainingView& view) override { narrator_.on_training(view); }
  void on_report(const Report& report) override { narrator_.on_report(report); }
  void finish(const TrainingResult& result, bool wanted_profile) { narrator_.finish(result, wanted_profile); }
  /// Of events.jsonl or metrics.jsonl. Any thread may call it.
  void on_log_line(const std::string& json);

 private:
  void say(const std::string& line) override { post_text(line); }
  bool wants_progress(bool has_stepped) override;
  void show(const ProgressLine& progress) override;

  Narrator narrator_{*this};
  double next_progress_ms_ = 0;
};

}  // namespace baton::capi
