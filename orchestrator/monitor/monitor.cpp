#include "baton/orchestrator/monitor/monitor.h"

#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/monitor/page.h"
#include "baton/orchestrator/monitor/panel.h"

namespace baton {

Monitor::Monitor(std::filesystem::path folder, const std::optional<Address>& address)
    : folder_(std::move(folder)),
      name_(run_name(folder_)),
      server_(address,
              {{"/", {"text/html", [] { return render_page(nullptr); }}},
               {"/state.json",
                {"application/json", [this] { return state(false); }, [this] { return state(true); }}},
               {"/metrics", {kMetricsType, [this] { return metrics(); }}}}) {}

void Monitor::begin(const Experiment& experiment, int64_t step) {
  const std::scoped_lock lock(mutex_);
  activity_.set_steps(experiment.steps());
  training_.emplace(experiment, step);
}

void Monitor::show_links(std::function<Json()> links) {
  const std::scoped_lock lock(mutex_);
  join_links_ = std::move(links);
}

void Monitor::take(const Json& line) {
  const std::scoped_lock lock(mutex_);
  history_.take(line);
}

void Monitor::record(const Report& report, const RunStatus& status) {
  constexpr double kWriteIntervalMs = 60'000;
  const double now_ms = monotonic_ms();
  {
    const std::scoped_lock lock(mutex_);
    activity_.take(now_ms / 1000, report, status);
    if (training_) training_->take(now_ms / 1000, report, status);
  }
  if (now_ms < write_due_ms_) return;
  write_due_ms_ = now_ms + kWriteIntervalMs;
  try {
    write();
  } catch (const Error&) {
    // A full disk does not end the run, and `baton report` can make up for it.
    return;
  }
}

Json Monitor::view() const {
  return run_view(name_, history_, activity_.to_json(!summary_.empty()), summary_, true);
}

std::string Monitor::metrics() {
  MetricList list;
  std::unique_lock lock(mutex_);
  if (training_) training_->describe(monotonic_ms() / 1000, list);
  activity_.describe(list);
  list.add("recoveries_total", "Times that the run went back to a checkpoint and caught up.",
           static_cast<double>(history_.recoveries()));
  list.add("replayed_steps_total", "Steps that those recoveries did again.",
           static_cast<double>(history_.replayed_steps()));
  list.add("moves_total", "Times that stages went to other devices.", static_cast<double>(history_.moves()));
  lock.unlock();
  return list.text();
}

std::string Monitor::state(bool is_local) {
  std::unique_lock lock(mutex_);
  Json now = view();
  const std::function<Json()> links = is_local && summary_.empty() ? join_links_ : nullptr;
  asked_ms_ = summary_.empty() ? std::optional(monotonic_ms()) : std::nullopt;
  lock.unlock();
  told_.notify_all();
  if (links) now["join_links"] = links();
  return dump(now);
}

Names Monitor::panel() {
  const std::scoped_lock lock(mutex_);
  return device_panel(view());
}

void Monitor::write() {
  std::unique_lock lock(mutex_);
  const Json activity = activity_.to_json(!summary_.empty());
  const Json report = {{"runs", Json::array({view()})}};
  lock.unlock();
  write_text_file(folder_ / "activity.json", dump(activity) + "\n");
  write_text_file(folder_ / "report.html", render_page(report));
}

void Monitor::finish(Json summary) {
  {
    const std::scoped_lock lock(mutex_);
    summary_ = std::move(summary);
  }
  write();
}

// An open page asks for the state every second. Waiting for one more request lets it show the run's end.
void Monitor::see_off() {
  constexpr double kOpenMs = 2000;
  std::unique_lock lock(mutex_);
  if (!asked_ms_ || monotonic_ms() > *asked_ms_ + kOpenMs) return;
  told_.wait_for(lock, std::chrono::milliseconds(1500), [&] { return !asked_ms_; });
}

}  // namespace baton
