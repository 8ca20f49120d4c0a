// Shows a run to the outside: the live page and the metrics over HTTP, and the report in its folder.
#pragma once

#include <condition_variable>
#include <mutex>
#include "baton/orchestrator/monitor/activity.h"
#include "baton/orchestrator/monitor/training_metrics.h"
#include "baton/orchestrator/records/history.h"
#include "baton/protocol/metrics/http_server.h"

namespace baton {

class Monitor {
 public:
  /// Serves at once, and writes nothing yet.
  Monitor(std::filesystem::path folder, const std::optional<Address>& address);

  const Address& address() const { return server_.address(); }

  /// The experiment is fully read, and the run goes on after `step`. Until now the page has only events and
  /// devices.
  void begin(const Experiment& experiment, int64_t step);
  /// A line that is in the run's logs.
  void take(const Json& line);
  /// `status` has already taken the report. Now and then it writes the report, for a run that never ends
  /// well.
  void record(const Report& report, const RunStatus& status);
  /// A line for each device, for a terminal.
  Names panel();

  /// Writes activity.json and report.html for the last time. Throws if it cannot.
  void finish(Json summary);
  /// If a page is open, waits a moment for it to learn of the end.
  void see_off();

  /// Since a link admits its device, only a live page on loopback shows it, and no report.
  /// They are asked for each time, since a token can be revoked.
  void show_links(std::function<Json()> links);

 private:
  /// The caller must hold `mutex_`.
  Json view() const;
  std::string metrics();
  std::string state(bool is_local);
  void write();

  std::filesystem::path folder_;
  std::string name_;
  double write_due_ms_ = 0;
  std::mutex mutex_;
  History history_;
  Activity activity_;
  std::optional<TrainingMetrics> training_;
  std::function<Json()> join_links_;
  /// Empty until the end.
  Json summary_ = Json::object();
  /// When a page last asked. Nothing once one knows of the end.
  std::optional<double> asked_ms_;
  std::condition_variable told_;
  HttpServer server_;
};

}  // namespace baton
