// The one way out of the coordinator, and its one clock. Every part adds its effects here, in order.
#pragma once

#include <map>

#include "baton/orchestrator/coordinator/effects.h"

namespace baton {

class Outbox {
 public:
  /// `run` is another number at each start of the orchestrator.
  Outbox(uint64_t run, const Recovery& recovery) : run_(run), recovery_(recovery) {}

  /// The time of the event that is being handled.
  double now_ms() const { return now_ms_; }
  /// The same, less the pauses in which this process did not run. Timeouts count on this clock, because
  /// nobody can be heard during a pause.
  double awake_ms() const { return now_ms_ - paused_ms_; }
  void set_time(double now_ms);

  uint64_t run() const { return run_; }
  /// Messages carry it, so that those of an earlier plan are ignored.
  int64_t generation() const { return generation_; }
  void begin_generation() { ++generation_; }
  /// A number for links between agents that is higher than all before.
  uint64_t new_link() { return ++links_; }
  /// A number for a secure sum that no other has, in any start of the orchestrator.
  uint64_t new_attempt() { return run_ + ++attempts_; }

  void add(Effect effect) { effects_.push_back(std::move(effect)); }
  void report(Report report) { add(std::move(report)); }
  void note(RunEvent event) { report(std::move(event)); }
  work::Id ask(work::Task task);
  /// False if it was never asked for, or has been answered before.
  bool accept_answer(work::Id id) { return pending_.erase(id) > 0; }
  bool is_pending(work::Id id) const { return pending_.contains(id); }
  /// Says, once for each request, that it has been under way for longer than the progress timeout.
  void report_slow_work();

  /// The tensors that have crossed links since they were last reported.
  Crossed& crossed() { return crossed_; }
  void report_crossings();

  Effects take();

 private:
  struct Pending {
    std::string_view activity;
    double asked_ms = 0;
  };

  uint64_t run_;
  Recovery recovery_;
  double now_ms_ = 0;
  double paused_ms_ = 0;
  int64_t generation_ = 0;
  uint64_t links_ = 0;
  uint64_t attempts_ = 0;
  int64_t requests_ = 0;
  std::map<work::Id, Pending> pending_;
  /// Requests up to this one have been reported as slow, or are answered.
  work::Id reported_slow_{};
  Crossed crossed_;
  Effects effects_;
};

}  // namespace baton
