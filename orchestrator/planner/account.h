// The account of what crosses each link in a whole run without faults, worked out from its plans. `baton
// check` prints it, and links.json records the same things as they happen.
#pragma once

#include "baton/orchestrator/planner/cargo.h"
#include "baton/orchestrator/planner/replicas.h"

namespace baton {

/// Why something crosses, in the order in which a run comes to them.
enum class Occasion : uint8_t {
  describing,
  loading,
  caching,
  writing,
  training,
  averaging,
  evaluation,
  checkpoint,
  replica,
  ending
};
std::string_view to_string(Occasion occasion);

struct Passage {
  /// As Party::label() gives them.
  std::string from;
  std::string to;
  Occasion occasion = Occasion::training;
  Cargo cargo;

  auto operator<=>(const Passage&) const = default;
};

struct Volume {
  double tensors = 0;
  double bytes = 0;
  /// What each checkpoint beyond the certain ones adds. How many there are depends on their measured cost.
  double bytes_by_checkpoint = 0;
  /// Its size depends on its values, and `bytes` is the most that it can take.
  bool is_bound = false;
  /// Such as "float32 [16, 128] as int8", of the first tensor.
  std::string type;
};

struct Account {
  std::map<Passage, Volume> passages;
  /// Those that are taken however fast the devices are.
  int64_t certain_checkpoints = 0;
};

/// `deployment_of` is asked for each segment, also for those that fill a cache.
Account account_of(const RunSchedule& schedule,
                   const std::function<Deployment(const Segment&)>& deployment_of,
                   const std::vector<Offer>& offers);

/// The part of it from before the first plan: surveys, ids, and the preparation that the owners are given.
Account account_of_describing(const Experiment& experiment);

}  // namespace baton
