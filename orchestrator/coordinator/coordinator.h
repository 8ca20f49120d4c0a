// The orchestrator's decisions as a state machine: an event in, effects out. It has no sockets, threads or
// clocks, so tests and simulations drive the same code as the real shell in cli/run_shell.cpp.
//
// Every trouble has one remedy: the generation ends, and a new one starts from the newest whole checkpoint on
// the devices that are there. Only a client can be lost without that. coordinator.cpp handles agents and
// generations; coordinator_steps.cpp the orders and checkpoints within one.
#pragma once

#include <memory>
#include <variant>
#include "baton/orchestrator/checkpoints/pacer.h"
#include "baton/orchestrator/coordinator/balancer.h"
#include "baton/orchestrator/coordinator/feeder.h"
#include "baton/orchestrator/coordinator/judge.h"
#include "baton/orchestrator/coordinator/ledger.h"
#include "baton/orchestrator/coordinator/plans.h"
#include "baton/orchestrator/coordinator/rounds.h"
#include "baton/orchestrator/experiment/agent_exit.h"
#include "baton/orchestrator/planner/placer.h"
#include "baton/protocol/transport.h"

namespace baton {

class Coordinator {
 public:
  /// Time has passed.
  struct Tick {};
  /// SIGINT or SIGTERM. The first saves a checkpoint; a second does not wait for one.
  struct Interrupted {};
  using Exited = AgentExit;
  /// The answer to a Store.
  struct Stored {
    std::optional<Error> failure;
  };
  /// An operator has freed a device's name for another key.
  struct Released {
    std::string device;
  };
  using Event =
      std::variant<AgentMessage, AgentClosed, AgentActive, Exited, Stored, Released, Tick, Interrupted>;

  struct Send {
    std::string key;
    Envelope envelope;
  };
  /// Must be durable before the effects that follow it.
  struct Bind {
    std::string device;
    std::string key;
  };
  struct Admit {
    std::string key;
  };
  struct Refuse {
    std::string key;
    Envelope envelope;
  };
  struct Dismiss {
    std::string key;
  };
  /// There is never more than one unanswered.
  struct Store {
    Checkpoint checkpoint;
  };
  /// An Outcome is the last effect of a run.
  using Effect = std::variant<Send, Bind, Admit, Refuse, Dismiss, Store, Fault, Report, Outcome>;
  using Effects = std::vector<Effect>;

  struct Options {
    /// Another at each start.
    uint64_t run = 0;
    std::string secret;
    Bindings bindings;
    /// From disk, or empty for a new run.
    Checkpoint start;
    /// Where a cache may spill.
    std::filesystem::path folder;
    /// It ends once the devices are measured.
    bool only_measures = false;
    /// Every order gives a WorkReport with the `seconds`, or with the `spans`. Otherwise one now and then has
    /// the spans.
    bool profiles = false;
    bool traces = false;
    /// As in a Plan.
    std::string lineage;
  };

  /// Time counts from 0 at construction. The program must outlive the coordinator.
  Coordinator(const Program& program, const Options& options);

  Effects handle(double now_ms, Event event);

 private:
  enum class State : uint8_t { waiting, surveying, loading, running, closing, ended };

  /// From a loss until the first new order is done.
  struct Setback {
    double lost_ms = 0;
    double planned_ms = 0;
    double loaded_ms = 0;
    int64_t reported = 0;
    int64_t replayed_steps = 0;
  };

  // Agents.
  void receive(AgentMessage& delivery);
  void greet(const AgentMessage& delivery, const Hello& hello);
  void hear(Member& member, Message& message);
  void device_failed(const Member& member, const Failure& failure);
  void exited(const Exited& exit);
  void tick();
  void watch_for_stall();
  void dismiss(const std::string& device, Message last_words);
  void lose(const std::string& device, const std::string& why, Message last_words = Reconnect{});
  void end_generation(bool is_setback);
  void emulate(const std::string& device);
  bool take_measurement(const Member& member, Message& message);
  void close(Outcome outcome);
  void end();

  // Plans.
  Situation situation() const;
  /// Nothing if a device is missing, or nothing fits, which sets `misfit_`.
  std::optional<Deployment> choose_deployment();
  Names present_clients() const;
  /// Whether the devices that are there force a new generation.
  bool must_move();
  void consider_moving();
  void choose_segment();
  void try_to_start();
  void wait_for_missing();
  void wait_for(const Names& devices, const std::string& why);
  void begin_generation(State state, Names devices);
  DevicePairs relayed_pairs() const;
  void start_generation(Deployment deployment);

  // Orders and checkpoints.
  void go_on();
  void fill_cache();
  /// Whether the next item's samples are loaded. Waiting for them is no stall.
  bool is_loaded(const Program::Item& item);
  void consult_judge();
  bool has_trained(const Segment& segment) const;
  void advance();
  void advance_rounds(Rounds& rounds);
  void take(std::optional<Ticket> ticket);
  void drop_client(Rounds& rounds, const std::string& device, const std::string& why);
  void close_items(int64_t issued);
  int64_t last_step_before_fault() const;
  bool wants_snapshot(const Order& order) const;
  void issue_orders();
  void report_crossings();
  void store_newest();
  void stored(const Stored& result);
  void script_faults(int64_t step);
  void flush_orders();

  bool is_working(const std::string& device) const;
  void send(const std::string& device, Message message);
  void send(Surveyor::Messages messages);
  void report(RunEvent event) { effects_.emplace_back(Report(std::move(event))); }

  const Program& program_;
  const Experiment& experiment_;
  uint64_t run_;
  Roster roster_;
  std::filesystem::path folder_;
  bool only_measures_;
  bool profiles_;
  bool traces_;
  std::string lineage_;
  double traced_ms_ = -INFINITY;
  Catalog catalog_;
  Surveyor surveyor_{program_, catalog_, roster_};
  Balancer balancer_;
  /// What the generation runs, or the next one will.
  const Segment* segment_ = nullptr;
  std::optional<Placer> placer_;
  std::optional<Feeder> feeder_;
  std::optional<TargetCache> cache_;
  /// These last for a generation.
  std::unique_ptr<Dispatcher> dispatcher_;
  std::unique_ptr<Rounds> rounds_;
  /// The next item to issue, or the next block of the cache.
  int64_t next_ = 0;
  Crossed crossed_;
  Ledger ledger_;
  Vault vault_;
  Judge judge_{program_, vault_};
  Pacer pacer_;
  Effects effects_;
  double now_ms_ = 0;
  double next_heartbeat_ms_ = 0;
  State state_ = State::waiting;

  /// While waiting: the devices that get until `grace_ms_` to come, before the run goes on without them.
  Names expected_;
  double grace_ms_ = 0;
  double waiting_since_ms_ = 0;
  Names reported_missing_;
  bool members_changed_ = true;
  /// The devices that could not load a plan that should have fitted.
  std::set<std::string> unfit_;
  std::optional<Error> misfit_;
  /// Without a written placement: the one to go on with, if it still can.
  Placement wish_;
  double planned_ms_ = 0;

  int64_t generation_ = 0;
  Deployment deployment_;
  Names working_;
  std::set<std::string> loading_;
  /// Some plan has been loaded.
  bool has_run_ = false;
  std::map<std::pair<std::string, std::string>, int> link_losses_;
  std::optional<Setback> setback_;
  /// The generation is to end at the next checkpoint, with nothing to replay.
  bool draining_ = false;
  bool interrupted_ = false;

  double moved_ms_ = 0;
  double uploaded_ms_ = 0;
  double stall_ms_;
  double last_done_ms_ = 0;
  double order_ms_ = 0;
  size_t next_fault_ = 0;

  int64_t offered_step_;  ///< of the last checkpoint that went to the disk
  int64_t saved_step_;
  int64_t retained_step_ = 0;  ///< of the checkpoint on disk before that
  bool storing_ = false;
  /// The last round went on without a client, which a replay could not repeat.
  bool awaits_disk_ = false;
  std::optional<Outcome> outcome_;
};

}  // namespace baton
