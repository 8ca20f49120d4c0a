// Where the stages of one segment go: what is asked of the planner, which devices did not fit, and when a
// move is worth it. It lasts for one segment, which is a phase or the filling of its cache.
#pragma once

#include "baton/orchestrator/coordinator/balancer.h"
#include "baton/orchestrator/coordinator/device_profiler.h"

namespace baton {

class Placing {
 public:
  /// These must outlive it.
  Placing(const RunSchedule& schedule, const Segment& segment, const Membership& membership,
          DeviceProfiler& profiler, Outbox& outbox)
      : schedule_(schedule),
        segment_(segment),
        membership_(membership),
        profiler_(profiler),
        outbox_(outbox) {}

  const Segment& segment() const { return segment_; }

  /// Asks the planner for a deployment on the devices that are there.
  work::Id ask(bool insists);
  /// The same, for the deployment that is to run next. Its answer goes to take().
  work::Id ask_for_next(bool insists);
  /// Whether that request allowed for a client with as little memory as this member.
  bool is_fitted_for(const std::string& client) const;
  /// Returns the deployment, which may be null.
  std::shared_ptr<const Deployment> take(work::Placed placed);
  /// Why the last try did not fit, if it did not.
  const std::optional<Error>& misfit() const { return misfit_; }
  /// The device could not load a plan that should have fitted. It gets no stage until it joins again.
  void exclude(const std::string& device, Error reason);
  void readmit(const std::string& device) { excluded_.erase(device); }

  /// A generation has begun to run, after `loading_ms` of planning and loading.
  void begin_running(const Deployment& deployment, double loading_ms);
  /// Each may ask the planner whether the running placement is still the right one.
  void review_members();
  void observe(const WorkReport& step);
  /// Whether the steps show that a link is no longer as it was timed. The generation should then end.
  bool doubts_links() const { return doubts_links_; }
  /// Between generations: if so, has all devices measured again, and the stages placed afresh.
  void forget_doubted_links();
  /// Whether the answer is to such a question, and says that the stages should move.
  bool calls_for_move(work::Answer& answer, int64_t step);

 private:
  bool is_written() const { return !schedule_.experiment().placement.empty(); }
  std::vector<Offer> offers() const;
  bool approves(const work::Compared& compared, int64_t step);

  const RunSchedule& schedule_;
  const Segment& segment_;
  const Membership& membership_;
  DeviceProfiler& profiler_;
  Outbox& outbox_;
  Balancer balancer_;
  std::set<std::string> excluded_;
  std::optional<Error> misfit_;
  /// The lowest memory limit among the clients of the last ask_for_next(), or 0 if none had one.
  int64_t client_bytes_ = 0;
  Placement running_;
  std::vector<Replicas> dealt_;
  bool doubts_links_ = false;
  /// Without a written placement: the one to go on with, if it still fits.
  Placement wish_;
  /// The latest question about the running placement. Answers to earlier ones are out of date.
  std::optional<work::Id> review_;
};

/// The members that are not leaving, in the experiment's order.
std::vector<Offer> present_offers(const Experiment& experiment, const Membership& membership);

}  // namespace baton
