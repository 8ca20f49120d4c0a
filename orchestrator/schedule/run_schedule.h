// A run as a numbered list of items: phase by phase, each epoch's training steps, then the batches of its
// evaluation. If that is on validation data, a closing test follows the last phase.
// An item is one order or, with clients, one for each of them. It also holds the whole, uncut
// graph for each shape of batch that occurs.
#pragma once

#include "baton/orchestrator/schedule/batch_lengths.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

struct BatchShape {
  Mode mode = Mode::training;
  int64_t samples = 0;
  /// As BatchLengths gives it.
  int64_t length = 0;

  auto operator<=>(const BatchShape&) const = default;
};

/// What one generation runs: a phase's orders, or those that fill its cache.
struct Segment {
  const Phase* phase = nullptr;
  bool fills_cache = false;
  /// One for each shape of batch. The first is that of the largest batch that trains, if any does.
  std::vector<Graph> graphs;
  std::map<BatchShape, int> graph_index;
  BySource<BatchLengths> lengths;
  /// For each model that writes answers: the place of the first of its two graphs.
  std::map<std::string, int> writing_graphs;
  /// With differential privacy: the training graphs by their sizes. A lot takes the least that holds it.
  std::map<int64_t, int> lot_graphs;
  /// Its orders in the schedule. Those that fill a cache are numbered apart, by block.
  int64_t first = 0;
  int64_t end = 0;

  /// For a client's batch of this number, as in BatchLengths.
  int graph_for(Source source, int client, int64_t number, int64_t samples) const;
};

class RunSchedule {
 public:
  /// An evaluation or a prediction is one pass over the test data, with the last phase's models. Generating
  /// text is a single item, with the graphs of the experiment's completion.
  enum class Purpose : uint8_t { training, evaluation, prediction, generation };

  /// The experiment must outlive the schedule.
  explicit RunSchedule(const Experiment& experiment, Purpose purpose = Purpose::training);

  struct Item {
    /// Its work is a RunBatch.
    Order order;
    const Phase* phase = nullptr;
    int64_t epoch = 0;
    /// The batch, from 1: of the phase's training, of its evaluation, or of the samples in order for the
    /// cache.
    int64_t batch = 0;
    bool ends_evaluation = false;
    bool fills_cache = false;
    /// -1 without clients.
    int client = -1;
    /// Which of that client's batches of the item it is, from 0.
    int64_t part = 0;

    const RunBatch& work() const { return std::get<RunBatch>(order.work); }
    bool trains() const { return work().update.has_value(); }
    bool draws_lot() const { return trains() && phase->objective.privacy.has_value(); }
    bool is_on_policy() const { return trains() && phase->is_on_policy(batch); }
    /// Whether the term has no part in it. What the student has written itself is no truth to learn.
    bool skips(const Loss& loss) const { return is_on_policy() && loss.is_supervised(); }
    /// What a term is multiplied by, with its ramp.
    double weight_of(const Loss& loss) const;
  };

  int64_t size() const { return segments_.back().end; }
  /// With clients, this is the item of a client that has a batch in every step.
  Item at(int64_t sequence) const;
  /// One client's batch in an item. A small client has none in some items. Only a site that is larger than
  /// any was at the run's start has further parts.
  std::optional<Item> at(int64_t sequence, int client, int64_t part = 0) const;
  /// One past the last item of the round or the evaluation that begins here.
  int64_t end_of_round(int64_t sequence) const;
  /// The clients with a batch in the round that begins here, in the seeded order in which they are chosen.
  std::vector<int> clients_in_order(int64_t sequence) const;
  /// Those of one client in the round that begins here.
  int64_t samples_of_turn(int64_t sequence, int client) const;
  /// How many samples these clients have in a step, on average. Nothing unless some have their batches spread
  /// over more steps.
  std::optional<double> mean_step_samples(int64_t sequence, const std::vector<int>& clients) const;
  /// The round that a step belongs to, counted from 1.
  int64_t round_of(int64_t step) const;
  int64_t round_steps(const Phase& phase) const;
  /// The order that follows a training step: the next step, or the first of an evaluation.
  int64_t sequence_after(int64_t step) const;
  /// The first order after a step and any evaluation of it.
  int64_t sequence_after_evaluation(int64_t step) const;
  int64_t epochs() const {
    return experiment_.phases.back().earlier_epochs + experiment_.phases.back().epochs();
  }

  /// One for each phase.
  const std::vector<Segment>& segments() const { return segments_; }
  /// The segment that has this order, or else the last segment.
  const Segment& segment_at(int64_t sequence) const;
  /// The segment that fills a phase's cache, or null if it has none.
  const Segment* filling(const Phase& phase) const;
  /// The order for one block of samples, from 0.
  static Item fill_item(const Segment& filling, int64_t block);

  /// The first item of the closing test, or size() if there is none.
  int64_t closing_test() const { return closing_test_; }
  /// The first step of the last phase, from `step` on, that an evaluation follows.
  int64_t next_evaluated_step(int64_t step) const;

  /// With clients, it has the steps of an epoch or of an evaluation.
  Batching batching(const Phase& phase, Source source) const;
  /// The batching of the evaluations other than the closing test.
  Batching test_batching(const Phase& phase) const { return batching(phase, evaluated_); }
  /// Whether a checkpoint of this step holds all that the segment trains.
  bool is_trained(const Segment& segment, int64_t step) const {
    return !trains_ || step == segment.phase->last_step();
  }
  Purpose purpose() const { return purpose_; }
  const Experiment& experiment() const { return experiment_; }

 private:
  /// The numbers of a client's batches, counted over the phase's epochs.
  struct OwnBatches {
    int64_t first = 0;
    int64_t count = 0;
  };

  /// `batch` is as in an Item.
  OwnBatches own_batches(const Phase& phase, Source source, int64_t batch, int client) const;
  bool spreads_batches() const;
  void refuse_thin_secure_rounds() const;
  void add_phase(const Phase& phase);
  void add_graphs(Segment& segment, Source source) const;
  void add_graphs(Segment& segment, Source source, const Batching& batching, int64_t last) const;
  void add_lot_graphs(Segment& segment) const;
  Graph build_graph(const Segment& segment, const BatchShape& shape) const;
  /// The steps from one evaluation to the next: an epoch or `eval_every`, and with clients the rest of the
  /// round that ends it.
  int64_t period(const Phase& phase) const;
  int64_t steps_of(const Phase& phase) const { return trains_ ? phase.training.steps : 0; }

  const Experiment& experiment_;
  Purpose purpose_;
  bool trains_;
  Source evaluated_;
  int64_t closing_test_ = 0;
  /// The step of a pass that trains nothing. It is new each time, since noise follows from it.
  int64_t pass_step_;
  std::vector<Segment> segments_;
  std::vector<Segment> fillings_;
};

/// For `exchange: partial`: whole tensors in the order of their names, each in the chunk where its middle
/// falls.
std::vector<Names> divide_into_chunks(const std::map<std::string, double>& bytes_by_name, int64_t count);

}  // namespace baton
