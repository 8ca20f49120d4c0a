// The threads that carry out a session's slow work and record its reports, and the queue on which their
// answers go back to the loop.
#pragma once

#include <list>

#include "baton/engine/platform/doorbell.h"
#include "baton/orchestrator/run/session.h"
#include "baton/orchestrator/run/slow_work.h"
#include "baton/orchestrator/run/work_queue.h"

namespace baton {

/// Only the loop's thread calls it, apart from post().
class WorkThreads {
 public:
  /// The references must outlive it. The observer must take calls from any thread.
  WorkThreads(const SessionHooks& hooks, const RunIdentity& identity, std::filesystem::path folder,
              Spool spool, Observer& observer)
      : hooks_(hooks),
        identity_(identity),
        folder_(std::move(folder)),
        spool_(std::move(spool)),
        observer_(observer) {}

  void start(work::Request request);
  /// Reports are handed over in bundles, since waking a thread for each would cost more than recording it.
  void record(double time_s, Report report);
  void flush_reports();

  /// Posts the run's invitations once they are read, unless an earlier call is still under way.
  void look_at_invitations();

  /// Any thread may add an event for the loop.
  void post(Event event);
  /// Readable when there are some.
  const Doorbell& doorbell() const { return doorbell_; }
  std::vector<Event> take_events();

 private:
  struct TimedReport {
    double time_s = 0;
    Report report;
  };

  struct Reading {
    std::shared_ptr<const ScheduledExperiment> scheduled;
    std::optional<SlowWork> slow_work;
  };

  SlowWork& slow_work();
  /// Runs `task` on the thread, and posts its result or its error as the answer.
  void answer_on(WorkThread& thread, work::Id id, std::function<work::Result()> task);
  work::Result prepare(const work::Prepare& task);
  work::Result conclude(Outcome outcome);

  const SessionHooks& hooks_;
  const RunIdentity& identity_;
  std::filesystem::path folder_;
  Spool spool_;
  Observer& observer_;
  std::vector<TimedReport> unrecorded_;
  /// One for each time that the experiment was read. Requests go to the last, but an earlier one may still be
  /// at work. The recording thread adds one before its answer to Prepare, under the mutex.
  std::list<Reading> readings_;
  std::atomic<bool> is_looking_ = false;
  /// The first failure of the hook that records.
  std::optional<Error> recording_failure_;

  std::mutex mutex_;
  std::vector<Event> events_;
  Doorbell doorbell_;

  // Last, so that they stop before anything that they use is destroyed. The recording thread posts to the
  // disk's.
  WorkThread planning_;
  WorkThread data_;
  WorkThread sums_;
  WorkThread disk_;
  WorkThread recording_;
};

}  // namespace baton
