// What the scheduler needs to know of a plan. The graphs themselves go to the worker; this keeps only which
// tasks they have, and which inputs each task waits for.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "baton/engine/graph/deal.h"
#include "baton/protocol/contracts/mean_layout.h"

namespace baton {

/// One pass of one graph, in one lane.
struct TaskOutline {
  bool is_empty = true;
  Names inputs;
  int parts = 1;
};

struct GraphOutline {
  /// Empty for a graph that this device never runs.
  std::vector<Lane> lanes;
  Deal deal;
  /// Those that run here, in order.
  std::vector<int> micro_batches;
  /// The buckets of which this replica adds up a slice, each with its lane.
  std::map<int, int> summed_buckets;
  std::map<std::pair<Pass, int>, TaskOutline> tasks;  ///< by pass and lane
};

struct StageOutline {
  int index = 0;
  int in_flight = 1;
  bool is_replicated = false;
  std::vector<GraphOutline> graphs;
};

struct PlanOutline {
  PlanOutline(const Plan& plan, std::string own_device);

  /// Whether the graph, the copy, the optimizers and the clients that an order refers to exist.
  bool can_run(const Order& order) const;
  /// A client stage runs on all of the order's clients, and any other on the replicas that take the
  /// micro-batch.
  Names devices_of(int stage, const Order& order, int micro_batch = kOncePerStep) const;
  /// Whether this order updates weights here. The updating stages then exchange their gradient norms first.
  bool updates_in(const Order& order) const;
  /// The devices that need a stage's norms from here: those with an updating stage that do not run this one.
  std::set<std::string> norm_receivers(int stage, const Order& order) const;

  std::string device;
  /// Those that run here.
  std::vector<StageOutline> stages;
  std::vector<Replicas> replicas;
  std::set<int> client_stages;
  std::set<int> updating_stages;
  OptimizerGroups optimizers;
  double clip_norm;
  int copies;
  bool owns_data;
  /// A batch only computes gradients, and an ApplyMean updates with their mean.
  bool averages_changes;
  /// The asynchronous pipeline.
  bool has_versions;
  /// Set for a client that shares its means.
  std::optional<MeanLayouts> means;
};

}  // namespace baton
