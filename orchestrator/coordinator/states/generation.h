// One deployment, from its plans to its end. The devices load their plans, and then a mode of work keeps them
// busy. Every trouble has one remedy: the generation ends, and a new one starts from the newest whole
// checkpoint on the devices that are there. Only a client can come and go without that.
#pragma once

#include "baton/orchestrator/coordinator/modes/client_pool.h"
#include "baton/orchestrator/coordinator/modes/work_mode.h"
#include "baton/orchestrator/coordinator/states/state.h"

namespace baton {

class Generation final : public StateBase {
 public:
  Generation(RunState& run, std::shared_ptr<const Deployment> deployment);
  /// Forgets the snapshots that are on their way.
  ~Generation() override;

  void take_change(const Change& change) override;
  void take_answer(work::Answer& answer) override;
  void hear(Member& member, Message& message) override;
  void note_work(const Member& member) override;
  void note_upload(const Member& member) override;
  void tick() override;
  void advance() override;
  bool drain() override;
  bool needs(const std::string& device) const override { return has_stages(device) || has_seat(device); }
  void check_invariants() const override;

 private:
  /// Whether it is one of the deployment's devices, and whether it is a client that has been sent a plan.
  bool has_stages(const std::string& device) const;
  bool has_seat(const std::string& device) const { return clients_ && clients_->has(device); }
  bool is_running() const { return mode_ != nullptr; }

  void hear_spare(const std::string& device, Message& message);
  void hear_while_running(Member& member, Message& message);
  void send_state(const std::string& device, const Need& need);
  void take_ready(Member& member, const Ready& ready);
  void take_result(const std::string& device, TensorValue result);
  void take_failure(const std::string& device, const Failure& failure);
  void take_broken_link(const std::string& device, const LinkLost& lost);
  void take_loss(const Change& change);
  /// Gives a client that has come in mid-run its plan, unless the stages must first be fitted to it.
  void admit(const std::string& client);
  void take_refit(const work::Placed& placed);
  void pass_over_unapproved();
  void begin_running();
  void watch_for_stall();
  void report_slow_loading();
  void end_in_setback(next::Wait wait = {});

  RunState& run_;
  std::shared_ptr<const Deployment> deployment_;
  /// The deployment's devices, without clients.
  Names devices_;
  PlanMaker plans_;
  Dispatcher dispatcher_;
  std::optional<ClientPool> clients_;
  /// The devices and first clients that have yet to load their plans.
  std::set<std::string> loading_;
  /// Null until then.
  std::unique_ptr<WorkMode> mode_;
  /// The latest question to the planner about clients with less memory than the stages were fitted to.
  std::optional<work::Id> refit_;
  /// It is to end at the next checkpoint, with nothing to replay.
  bool is_draining_ = false;
  /// Other devices than clients have changed since the planner was last asked.
  bool has_news_ = false;
  double planned_ms_;
  /// On the awake clock: when anything was last computed or delivered, and when a late snapshot last grew.
  double moved_ms_;
  double uploaded_ms_;
  /// On the awake clock too. It is empty once the user has been told that the loading takes long.
  std::optional<double> loading_since_ms_;
};

}  // namespace baton
