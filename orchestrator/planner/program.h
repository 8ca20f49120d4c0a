// A run as a numbered list of orders: each epoch's training steps, then the batches of its evaluation. It
// also holds the whole, uncut graph for each shape of batch that occurs.
#pragma once

#include <vector>

#include "baton/orchestrator/experiment/experiment.h"
#include "baton/protocol/messages.h"

namespace baton {

class Program {
 public:
  /// The experiment must outlive the program. In evaluation mode it is one evaluation, without any step.
  explicit Program(const Experiment& experiment, Mode purpose = Mode::training);

  struct Item {
    Order order;
    int64_t epoch = 0;
    /// Which batch of the test data, from 1; 0 for a training step.
    int64_t test_batch = 0;
    bool ends_evaluation = false;
  };

  int64_t size() const;
  Item at(int64_t sequence) const;
  /// The order that follows a training step: the next step, or the first of an evaluation.
  int64_t sequence_after(int64_t step) const;
  int64_t epochs() const { return steps_ == 0 ? 1 : experiment_.training.batching.epoch_of(steps_); }
  const Batching& test_batching() const { return test_; }

  /// The first is that of the first order.
  const std::vector<Graph>& graphs() const { return graphs_; }
  const Experiment& experiment() const { return experiment_; }

 private:
  int64_t batches_per_evaluation() const { return test_.steps_per_epoch(); }

  const Experiment& experiment_;
  int64_t steps_;
  Batching test_;
  std::vector<Graph> graphs_;
  std::map<std::pair<Mode, int64_t>, int> graph_index_;  ///< by mode and batch size
};

}  // namespace baton
