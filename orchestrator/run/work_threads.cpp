#include "baton/orchestrator/run/work_threads.h"

#include <future>
#include <utility>

#include "baton/engine/base/current_error.h"
#include "baton/engine/base/overloaded.h"

namespace baton {
namespace {

/// Such a report is shown before it is recorded, since the slow work may be what holds up the recording.
bool is_about_slow_work(const Report& report) {
  const auto* event = std::get_if<RunEvent>(&report);
  return event != nullptr && event->kind == EventKind::slow;
}

}  // namespace

void WorkThreads::post(Event event) {
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) doorbell_.ring();
  events_.push_back(std::move(event));
}

std::vector<Event> WorkThreads::take_events() {
  const std::scoped_lock lock(mutex_);
  if (!events_.empty()) doorbell_.answer();
  return std::exchange(events_, {});
}

void WorkThreads::answer_on(WorkThread& thread, work::Id id, std::function<work::Result()> task) {
  thread.post([this, id, task = std::move(task)] {
    try {
      post(work::Answer{id, task()});
    } catch (...) {
      post(work::Answer{id, current_error()});
    }
  });
}

void WorkThreads::record(double time_s, Report report) {
  if (is_about_slow_work(report)) observer_.on_report(report);
  unrecorded_.push_back({time_s, std::move(report)});
}

void WorkThreads::flush_reports() {
  if (unrecorded_.empty()) return;
  recording_.post([this, reports = std::exchange(unrecorded_, {})] {
    for (const auto& [time_s, report] : reports) {
      try {
        if (hooks_.record) hooks_.record(time_s, report);
        if (!is_about_slow_work(report)) observer_.on_report(report);
      } catch (...) {
        if (!recording_failure_) recording_failure_ = current_error();
        post(event::Aborted{*recording_failure_});
      }
    }
  });
}

void WorkThreads::look_at_invitations() {
  if (is_looking_.exchange(true)) return;
  planning_.post([this] {
    try {
      post(identity_.invitations());
    } catch (...) {
      // Without the file, nobody knows which tokens are revoked.
      post(event::Aborted{current_error()});
    }
    is_looking_ = false;
  });
}

SlowWork& WorkThreads::slow_work() {
  const std::scoped_lock lock(mutex_);
  return readings_.back().slow_work.value();
}

work::Result WorkThreads::prepare(const work::Prepare& task) {
  SessionStart start = task.from ? hooks_.regroup(task.descriptions, *task.from, observer_)
                                 : hooks_.prepare(task.descriptions, observer_);
  const ScheduledExperiment& scheduled = *start.scheduled;
  const std::scoped_lock lock(mutex_);
  Reading& reading = readings_.emplace_back();
  reading.scheduled = start.scheduled;
  reading.slow_work.emplace(scheduled, folder_, spool_);
  return work::Prepared{.schedule = &scheduled.schedule,
                        .kernels = &scheduled.catalog.kernels(),
                        .start = std::move(start.checkpoint)};
}

work::Result WorkThreads::conclude(Outcome outcome) {
  // The last reports may have failed after the coordinator had settled on its outcome.
  if (recording_failure_ && !outcome.failure) {
    outcome.status = Outcome::Status::failed;
    outcome.failure = recording_failure_;
  }
  if (hooks_.conclude) hooks_.conclude(outcome, observer_);
  if (recording_failure_) return *recording_failure_;
  return work::Done{};
}

void WorkThreads::start(work::Request request) {
  const work::Id id = request.id;
  const auto run_on = [&](WorkThread& thread, auto& task) {
    answer_on(thread, id, [&work = slow_work(), own = std::move(task)]() mutable { return work.run(own); });
  };
  std::visit(Overloaded{
                 [&](work::Place& task) { run_on(planning_, task); },
                 [&](work::Compare& task) { run_on(planning_, task); },
                 [&](work::Hash& task) { run_on(planning_, task); },
                 [&](work::LoadBatch& task) { run_on(data_, task); },
                 [&](work::OpenCache& task) { run_on(data_, task); },
                 [&](work::WriteCache& task) { run_on(data_, task); },
                 [&](work::Average& task) { run_on(sums_, task); },
                 [&](work::Inspect& task) { run_on(sums_, task); },
                 [&](work::Aggregate& task) { run_on(sums_, task); },
                 [&](work::Unmask& task) { run_on(sums_, task); },
                 [&](work::Export& task) {
                   answer_on(recording_, id, [this, own = std::move(task)] {
                     return work::Exported{hooks_.export_model(own.weights)};
                   });
                 },
                 [&](work::Bind& task) {
                   answer_on(disk_, id, [this, own = std::move(task)] {
                     identity_.bind(own.device, own.key);
                     return work::Done{};
                   });
                 },
                 [&](work::ReserveDraws& task) {
                   // Not on the disk's thread, where the steps would wait for a large checkpoint.
                   answer_on(sums_, id, [this, &work = slow_work(), own = task]() mutable {
                     const work::Reserved reserved = work.afford(own);
                     own.record.reserved = reserved.draws;
                     write_draws(folder_, own.record);
                     return reserved;
                   });
                 },
                 [&](work::Store& task) {
                   // It passes through the recording thread, so that a checkpoint is never ahead of the log.
                   flush_reports();
                   recording_.post([this, id, &work = slow_work(), checkpoint = std::move(task.checkpoint)] {
                     answer_on(disk_, id, [this, &work, checkpoint] {
                       hooks_.store->save(checkpoint);
                       if (work.protects_clients()) write_draws(folder_, {.reserved = checkpoint.step});
                       return work::Done{};
                     });
                   });
                 },
                 [&](work::Pool& task) {
                   answer_on(planning_, id, [own = std::move(task)] { return pool_answers(own); });
                 },
                 [&](work::Blind& task) {
                   answer_on(planning_, id, [own = std::move(task)] { return blind_local_parties(own); });
                 },
                 [&](work::Prepare& task) {
                   flush_reports();
                   answer_on(recording_, id, [this, own = std::move(task)] { return prepare(own); });
                 },
                 [&](work::Conclude& task) {
                   // It waits for the disk's thread, so that no binding is still on its way when the run
                   // ends.
                   flush_reports();
                   answer_on(recording_, id, [this, outcome = std::move(task.outcome)] {
                     const auto is_disk_done = std::make_shared<std::promise<void>>();
                     disk_.post([is_disk_done] { is_disk_done->set_value(); });
                     is_disk_done->get_future().wait();
                     return conclude(outcome);
                   });
                 },
             },
             request.task);
}

}  // namespace baton
