// Adds what crosses the links in one segment of a run to an account.
#pragma once

#include <cmath>

#include "baton/orchestrator/planner/account.h"

namespace baton {

/// A longer run is taken to go on as its beginning does.
inline constexpr int64_t kMostCountedItems = 200'000;

/// A tensor of training state, and the stage that has it.
struct StateTensor {
  std::string name;
  TensorType type;
  int stage = 0;
  bool is_weight = false;
  bool is_trained = false;
};

class SegmentAccount {
 public:
  /// The arguments must outlive it.
  SegmentAccount(const RunSchedule& schedule, const Segment& segment, const Deployment& deployment,
                 Account& account);

  /// By device: the weights of which it has a copy when its plan comes, and when the next does.
  using Holdings = std::map<std::string, std::set<std::string>>;
  void add_loading(const Replication& replication, Holdings& holdings);
  void add_filling();
  void add_writing();
  void add_pipeline(const Replication& replication);

  // The rest is for add_rounds(). `client` is -1 without clients.
  const Deployment& deployment() const { return deployment_; }
  /// All that training changes.
  const std::vector<StateTensor>& state() const { return state_; }
  /// The one that speaks for the stage, and all that run it.
  const std::string& device_of(int stage, int client) const;
  Names devices_of(int stage, int client) const;
  Volume& add(const Passage& passage, const TensorType& type, double times, const Packing& packing = {});
  Volume& add_state(const std::string& from, const std::string& to, Occasion occasion,
                    const StateTensor& tensor, double times);
  void add_batches(int graph, Occasion occasion, int client, double times);
  void add_counts(int client, double evaluations);
  void add_snapshots(const Replication& replication, double times, bool may_be_more);
  void count_checkpoints(double times) { account_.certain_checkpoints += std::llround(times); }

 private:
  std::string giver_of(const std::string& input, int client) const;
  void add_outputs(const StageProgram& stage, int index, Occasion occasion, int client, double times);
  void add_sums(const StageProgram& stage, int index, Occasion occasion, double times);

  const RunSchedule& schedule_;
  const Experiment& experiment_;
  const Segment& segment_;
  const Deployment& deployment_;
  Account& account_;
  std::vector<StateTensor> state_;
  std::map<std::string, AnswerCounts> counted_;
};

}  // namespace baton
