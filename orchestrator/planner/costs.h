// What one step costs in each piece of a model, on any device. A piece is a layer, or the part of one up to a
// written cut; the planner cuts only between pieces.
#pragma once

#include "baton/orchestrator/planner/fleet.h"

namespace baton {

struct Piece {
  /// One past its last position.
  int end = 0;
  /// Whether this piece is the last of its model.
  bool ends_part = false;
  bool has_backward = false;
  /// The owner or the group that must run it, if any.
  std::string holder;

  /// In a step: the catalog's kernels, each with how often it runs. Of the backward pass, those for which no
  /// earlier piece waits count as deferred.
  using Kernels = std::vector<std::pair<int, double>>;
  Kernels forward_kernels;
  Kernels backward_kernels;
  Kernels deferred_kernels;
  Kernels once_kernels;
  std::set<std::string> primitives;
  double operations = 0;
  double trained_values = 0;

  /// As they are stored; and the largest of them once it is widened.
  double frozen_bytes = 0;
  double largest_frozen_bytes = 0;
  double updated_bytes = 0;
  /// The gradients take less than the weights where they are sparse.
  double gradient_bytes = 0;
  double optimizer_bytes = 0;
  /// For one micro-batch: what it keeps for the backward pass, and the most that one of its kernels works on.
  double kept_bytes = 0;
  double working_bytes = 0;
  /// In a step: its data, and what crosses each way if the graph is cut after it, as it travels and as it is.
  double fed_bytes = 0;
  double forward_bytes = 0;
  double backward_bytes = 0;
  double crossing_bytes = 0;
};

/// A frozen weight with several readers. Each stage with one of them has a copy; the first's piece counts it.
struct SharedWeight {
  double bytes = 0;
  std::vector<int> readers;
};

struct Costs {
  Costs(const Experiment& experiment, const Segment& segment, const Catalog& catalog);

  /// The piece that has this position.
  int piece_at(int position) const;
  /// How many of the first pieces change nothing and get no errors.
  int frozen_pieces() const;

  std::vector<Piece> pieces;
  std::vector<SharedWeight> shared;
  int64_t samples = 1;
  int micro_batches = 1;
  bool is_async = false;
  bool updates_per_layer = false;
  /// Whether the planner may replicate a stage that no owner holds.
  bool allows_replicas = false;
};

}  // namespace baton
