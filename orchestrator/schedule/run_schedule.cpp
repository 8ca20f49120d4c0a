#include "baton/orchestrator/schedule/run_schedule.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/random.h"
#include "baton/engine/graph/primitive.h"
#include "baton/protocol/privacy/lots.h"
#include "baton/protocol/transport/keys.h"

namespace baton {

namespace {

Mode mode_for(Source source) { return source == kTraining ? Mode::training : Mode::evaluation; }

/// One value is its own mean, so nothing before the normalisation would learn. A short last batch may have
/// that.
void refuse_lone_batch_norm(const Model& model, const Graph& step) {
  for (const Node& node : step.nodes) {
    const TensorType& output = step.type(node.outputs[0]);
    if (node.primitive->name != "BatchNorm" || output.elements() > output.shape.back()) continue;
    const Operation& operation = model.operations.at(node.position);
    throw error(Code::shape, "{} gets one value for each channel, because a micro-batch has one sample",
                operation.label)
        .at(operation.where)
        .hint("use a larger batch or fewer micro-batches, or layer_norm");
  }
}

/// The writer may be null.
void add_writing_graphs(Segment& segment, const AnswerWriter* writer) {
  if (writer == nullptr) return;
  segment.writing_graphs[writer->part.name] = static_cast<int>(segment.graphs.size());
  for (Graph& graph : writer->build_graphs()) segment.graphs.push_back(std::move(graph));
}

/// Which of a client's `batches` of an epoch falls on this step, from 1; 0 for none. Without a `lead` they
/// come first. With one they are evenly apart, and early by that share of their distance.
int64_t batch_of_client(const Batching& most, int64_t step, int64_t batches, std::optional<double> lead) {
  const int64_t steps = most.steps_per_epoch();
  const int64_t place = ((step - 1) % steps) + 1;
  if (!lead) return place <= batches ? place : 0;
  const auto start = static_cast<int64_t>(*lead * static_cast<double>(steps));
  const int64_t done = (start + (place * batches)) / steps;
  return done > (start + ((place - 1) * batches)) / steps ? done : 0;
}

}  // namespace

// If small clients sat out the end of each epoch, the model that is scored and saved would just have seen
// only the largest. That cannot happen where a round is a whole epoch, or where all have an even share.
bool RunSchedule::spreads_batches() const {
  const Clients& clients = *experiment_.clients;
  if (experiment_.agreement.is_of_first_release) return false;
  const bool is_even = clients.partition.clients > 1 && clients.partition.is_even();
  return !is_even && (clients.average_every > 0 || clients.are_in_lock_step());
}

int Segment::graph_for(Source source, int client, int64_t number, int64_t samples) const {
  // Whoever draws the lot may choose another. This one is for lots a little above the mean.
  if (source == kTraining && !lot_graphs.empty())
    return std::next(lot_graphs.begin(), lot_graphs.size() > 1 ? 1 : 0)->second;
  return graph_index.at({mode_for(source), samples, lengths.at(source).of(client, number, samples)});
}

double RunSchedule::Item::weight_of(const Loss& loss) const {
  if (!trains()) return loss.weight;
  if (skips(loss)) return 0;
  return loss.weight_at(static_cast<double>(batch) /
                        static_cast<double>(phase->training.batching.steps_per_epoch()));
}

RunSchedule::RunSchedule(const Experiment& experiment, Purpose purpose)
    : experiment_(experiment),
      purpose_(purpose),
      trains_(purpose == Purpose::training),
      evaluated_(experiment.validation.samples() > 0 && (trains_ ? !experiment.withholds_scores[kValidation]
                                                                 : experiment.test.samples() == 0)
                     ? kValidation
                     : kTest),
      pass_step_(static_cast<int64_t>(random_number() >> 2U)) {
  if (purpose == Purpose::generation) {
    BATON_CHECK(experiment.completion.has_value());
    const Phase& phase = experiment.phases.back();
    segments_.push_back(
        {.phase = &phase, .graphs = experiment.completion->build_graphs(phase.objective), .end = 1});
    closing_test_ = size();
    return;
  }
  for (const Phase& phase : std::span(experiment.phases).last(trains_ ? experiment.phases.size() : 1))
    add_phase(phase);
  closing_test_ = size();
  refuse_thin_secure_rounds();
  if (evaluated_ == kTest || !trains_) return;
  segments_.back().end += batching(experiment.phases.back(), kTest).steps_per_epoch();
  add_graphs(segments_.back(), kTest);
}

Batching RunSchedule::batching(const Phase& phase, Source source) const {
  const int64_t batch_size = phase.training.batching.batch_size;
  const std::optional<Clients>& clients = experiment_.clients;
  if (trains_ && experiment_.withholds_scores.at(source)) return {0, batch_size};
  if (!clients) return {experiment_.data(source).samples(), batch_size};
  return {source == kTraining ? clients->epoch_samples : clients->most_samples.at(source), batch_size};
}

void RunSchedule::add_graphs(Segment& segment, Source source) const {
  if (purpose_ != Purpose::prediction) segment.lengths.at(source) = {experiment_, *segment.phase, source};
  if (source == kTraining && segment.phase->objective.privacy) return add_lot_graphs(segment);
  const Batching most = batching(*segment.phase, source);
  const int64_t last = source == kTraining ? segment.phase->training.steps : most.steps_per_epoch();
  const auto add_client = [&](int64_t samples) {
    add_graphs(segment, source, {samples, most.batch_size}, samples > most.samples ? INT64_MAX : last);
  };
  // The largest batch comes first.
  if (experiment_.clients) add_client(experiment_.clients->most_samples.at(source));
  add_graphs(segment, source, most, last);
  if (!experiment_.clients) return;
  // Each client's last batch may have a size of its own.
  for (const Client& client : experiment_.clients->members) add_client(client.samples.at(source));
}

void RunSchedule::add_lot_graphs(Segment& segment) const {
  const Training& training = segment.phase->training;
  const int64_t expected = training.batching.size_of(1);
  // A site may have grown since the run began.
  const Batching largest{
      experiment_.clients ? experiment_.clients->most_samples[kTraining] : training.batching.samples,
      training.batching.batch_size};
  const int64_t most = most_in_lot(largest.samples, largest.size_of(1));
  const auto add = [&](int64_t samples) {
    // No lot is known ahead, so each has the greatest length.
    const BatchShape shape{Mode::training, samples, segment.lengths[kTraining].buckets(samples)[0]};
    if (!segment.lot_graphs.emplace(samples, static_cast<int>(segment.graphs.size())).second) return;
    segment.graph_index[shape] = segment.lot_graphs[samples];
    segment.graphs.push_back(build_graph(segment, shape));
  };
  add(most);
  // The choice of a graph tells the lot's size, which an owner keeps to itself. And with dropout, the number
  // of places decides on each sample's mask.
  const auto is_random = [](const Node& node) {
    return node.primitive->name == "AddNoise" || node.attributes.real("probability", 0) > 0;
  };
  if (experiment_.clients || !experiment_.owned.empty() ||
      std::ranges::any_of(segment.graphs[0].nodes, is_random))
    return;
  for (const double deviations : {2.5, 1.0, 0.0}) {
    const auto more = static_cast<int64_t>(deviations * std::sqrt(static_cast<double>(expected)));
    add(std::min(most, ceil_div(expected + more, training.micro_batches) * training.micro_batches));
  }
}

Graph RunSchedule::build_graph(const Segment& segment, const BatchShape& shape) const {
  const Objective objective = segment.phase->objective.with_length(shape.length);
  const std::vector<Lane> lanes = split_batch(shape.samples, segment.phase->training.micro_batches);
  if (purpose_ == Purpose::prediction) return objective.build_outputs(lanes);
  return segment.fills_cache ? objective.build_targets(lanes) : objective.build(lanes, shape.mode);
}

void RunSchedule::add_graphs(Segment& segment, Source source, const Batching& batching, int64_t last) const {
  if (batching.samples == 0) return;
  for (const int64_t samples :
       {batching.size_of(1), batching.size_of(std::min(last, batching.steps_per_epoch()))}) {
    for (const int64_t length : segment.lengths.at(source).buckets(samples)) {
      const BatchShape shape{mode_for(source), samples, length};
      const bool is_new = segment.graph_index.emplace(shape, static_cast<int>(segment.graphs.size())).second;
      if (is_new) segment.graphs.push_back(build_graph(segment, shape));
    }
  }
}

int64_t RunSchedule::round_steps(const Phase& phase) const {
  const Batching& batching = phase.training.batching;
  return experiment_.clients ? experiment_.clients->round_steps(batching) : batching.steps_per_epoch();
}

int64_t RunSchedule::period(const Phase& phase) const {
  const Training& training = phase.training;
  const int64_t steps =
      training.evaluate_every > 0 ? training.evaluate_every : training.batching.steps_per_epoch();
  return experiment_.clients ? ceil_div(steps, round_steps(phase)) * round_steps(phase) : steps;
}

void RunSchedule::add_phase(const Phase& phase) {
  const Training& training = phase.training;
  const Objective& objective = phase.objective;
  const Batching test = test_batching(phase);
  const int64_t first = segments_.empty() ? 0 : size();
  const int64_t evaluations = trains_ ? ceil_div(training.steps, period(phase)) : 1;
  Segment& segment = segments_.emplace_back(
      Segment{.phase = &phase,
              .first = first,
              .end = first + steps_of(phase) + (evaluations * test.steps_per_epoch())});
  if (trains_) add_graphs(segment, kTraining);
  add_graphs(segment, evaluated_);
  if (purpose_ != Purpose::prediction) add_writing_graphs(segment, phase.teacher_writer.get());
  if (!trains_) return;
  add_writing_graphs(segment, phase.student_writer.get());
  refuse_lone_batch_norm(objective.model, segment.graphs[0]);
  if (phase.students.empty() ||
      std::ranges::count(segment.graphs[0].outputs, OutputKind::gradient, &Output::kind) == 0) {
    throw error(Code::value, "there is nothing to train{}: no loss depends on a parameter that is not frozen",
                phase.name.empty() ? "" : fmt::format(" in the phase '{}'", phase.name))
        .at(objective.model.operations.back().where);
  }
  if (std::ranges::none_of(objective.losses, &Loss::is_cached)) return;
  const int64_t blocks = training.batching.steps_per_epoch();
  Segment& filling = fillings_.emplace_back(Segment{.phase = &phase, .fills_cache = true, .end = blocks});
  // Its orders are like those of an evaluation.
  filling.lengths[kTest] = {experiment_, phase, kTraining, /*fills_cache=*/true};
  add_graphs(filling, kTest, training.batching, blocks);
  add_writing_graphs(filling, phase.teacher_writer.get());
}

const Segment& RunSchedule::segment_at(int64_t sequence) const {
  return *std::ranges::upper_bound(segments_.begin(), segments_.end() - 1, sequence, {}, &Segment::end);
}

const Segment* RunSchedule::filling(const Phase& phase) const {
  const auto found = std::ranges::find(fillings_, &phase, &Segment::phase);
  return found == fillings_.end() ? nullptr : &*found;
}

RunSchedule::Item RunSchedule::fill_item(const Segment& filling, int64_t block) {
  const int graph =
      filling.graph_for(kTest, -1, block + 1, filling.phase->training.batching.size_of(block + 1));
  return {.order = {.sequence = block, .work = RunBatch{.graph = graph}},
          .phase = filling.phase,
          .batch = block + 1,
          .fills_cache = true};
}

int64_t RunSchedule::sequence_after(int64_t step) const {
  if (step == 0 || !trains_) return 0;
  const Segment& segment =
      *std::ranges::find_if(segments_.begin(), segments_.end() - 1,
                            [&](const Segment& known) { return step <= known.phase->last_step(); });
  const Phase& phase = *segment.phase;
  const int64_t own = step - phase.earlier_steps;
  return segment.first + own + ((own - 1) / period(phase) * test_batching(phase).steps_per_epoch());
}

int64_t RunSchedule::sequence_after_evaluation(int64_t step) const {
  return !trains_ || step == experiment_.steps() ? closing_test_ : sequence_after(step + 1) - 1;
}

int64_t RunSchedule::next_evaluated_step(int64_t step) const {
  const Phase& phase = experiment_.phases.back();
  const int64_t periods = ceil_div(std::max<int64_t>(step - phase.earlier_steps, 1), period(phase));
  return std::min(phase.earlier_steps + (periods * period(phase)), phase.last_step());
}

RunSchedule::Item RunSchedule::at(int64_t sequence) const {
  const Segment& segment = segment_at(sequence);
  const Phase& phase = *segment.phase;
  const Training& training = phase.training;
  const Batching test = test_batching(phase);
  // A phase alternates between `between` training steps and the batches of one evaluation. `evaluations`
  // counts the cycles that are over, and `offset` is the place in the present one.
  const int64_t between = period(phase);
  const int64_t evaluations = trains_
                                  ? std::min((sequence - segment.first) / (between + test.steps_per_epoch()),
                                             (training.steps - 1) / between)
                                  : 0;
  const int64_t offset = sequence - segment.first - (evaluations * (between + test.steps_per_epoch()));
  const int64_t steps = std::min(between, steps_of(phase) - (evaluations * between));
  const int64_t own_step = trains_ ? (evaluations * between) + std::min(offset + 1, steps) : training.steps;
  Item item{.order = {.sequence = sequence, .step = phase.earlier_steps + own_step},
            .phase = &phase,
            .epoch = phase.earlier_epochs + training.batching.epoch_of(own_step)};
  if (!trains_) item.order.step = pass_step_;
  auto& work = std::get<RunBatch>(item.order.work);
  if (offset < steps) {
    item.batch = own_step;
    work.graph = segment.graph_for(kTraining, -1, own_step, training.batching.size_of(own_step));
    Update update{.aggregates = training.aggregate_every > 0 && own_step % training.aggregate_every == 0};
    for (const Schedule& schedule : training.schedules) update.rates.push_back(schedule.rate(own_step));
    work.update = std::move(update);
  } else {
    const bool closes = sequence >= closing_test_;
    work.source = closes ? kTest : evaluated_;
    const Batching own = batching(phase, work.source);
    item.batch = (closes ? sequence - closing_test_ : offset - steps) + 1;
    item.ends_evaluation = item.batch == own.steps_per_epoch();
    work.is_last = item.ends_evaluation;
    work.graph = segment.graph_for(work.source, -1, item.batch, own.size_of(item.batch));
    work.first_sample = own.first_sample(item.batch);
  }
  work.number = item.batch;
  for (const Loss& loss : phase.objective.losses) work.weights.push_back(item.weight_of(loss));
  return item;
}

RunSchedule::OwnBatches RunSchedule::own_batches(const Phase& phase, Source source, int64_t batch,
                                                 int client) const {
  const Clients& clients = *experiment_.clients;
  const Batching most = batching(phase, source);
  const int64_t steps = most.steps_per_epoch();
  const int64_t batches = ceil_div(clients.members.at(client).samples.at(source), most.batch_size);
  const int64_t earlier = (most.epoch_of(batch) - 1) * batches;
  if (batches <= steps) {
    // Each client has another lead, so that the small ones do not all fall on the same steps.
    const double lead = client / static_cast<double>(clients.members.size());
    const bool is_spread = source == kTraining && spreads_batches();
    const int64_t own = batch_of_client(most, batch, batches, is_spread ? std::optional(lead) : std::nullopt);
    return {.first = earlier + own, .count = own > 0 ? 1 : 0};
  }
  // This site is larger than any was at the start. Where a round is a number of steps, it takes one batch in
  // each, and so needs longer for its data. Where a round is whole epochs, it takes several.
  if (clients.average_every > 0 || clients.are_in_lock_step()) return {.first = batch, .count = 1};
  const int64_t place = (batch - 1) % steps;
  const int64_t done = place * batches / steps;
  return {.first = earlier + done + 1, .count = ((place + 1) * batches / steps) - done};
}

std::optional<RunSchedule::Item> RunSchedule::at(int64_t sequence, int client, int64_t part) const {
  BATON_CHECK(experiment_.clients.has_value());
  const Clients& clients = *experiment_.clients;
  Item item = at(sequence);
  auto& work = std::get<RunBatch>(item.order.work);
  const int64_t batch_size = item.phase->training.batching.batch_size;
  const auto batches_of = [&](int index) { return own_batches(*item.phase, work.source, item.batch, index); };
  const auto batching_of = [&](int index) {
    return Batching{clients.members[index].samples.at(work.source), batch_size};
  };
  const OwnBatches own = batches_of(client);
  if (part >= own.count) return std::nullopt;
  item.client = client;
  item.part = part;
  work.number = own.first + part;
  work.share = clients.has_workers ? client : 0;
  work.is_last = !item.trains() && work.number == batching_of(client).steps_per_epoch();
  const bool divides_batch = item.trains() && clients.divide_batches;
  work.graph = segment_at(sequence).graph_for(work.source, client, divides_batch ? item.batch : work.number,
                                              batching_of(client).size_of(work.number));
  if (!item.trains()) return item;
  // No two samples of a step may draw the same random numbers.
  work.first_sample = part * std::ssize(clients.members) * batch_size;
  for (int before = 0; before < client; ++before) {
    if (const OwnBatches other = batches_of(before); other.count > 0)
      work.first_sample += batching_of(before).size_of(other.first);
  }
  return item;
}

int64_t RunSchedule::end_of_round(int64_t sequence) const {
  const Item item = at(sequence);
  const Phase& phase = *item.phase;
  if (!item.trains())
    return sequence + batching(phase, item.work().source).steps_per_epoch() - (item.batch - 1);
  return sequence +
         std::min(ceil_div(item.batch, round_steps(phase)) * round_steps(phase), phase.training.steps) -
         (item.batch - 1);
}

std::optional<double> RunSchedule::mean_step_samples(int64_t sequence,
                                                     const std::vector<int>& clients) const {
  if (!spreads_batches()) return std::nullopt;
  const Batching most = batching(*at(sequence).phase, kTraining);
  int64_t samples = 0;
  bool has_gaps = false;
  for (const int client : clients) {
    const int64_t own = experiment_.clients->members.at(client).samples.at(kTraining);
    samples += std::min(own, most.steps_per_epoch() * most.batch_size);
    has_gaps |= Batching{own, most.batch_size}.steps_per_epoch() < most.steps_per_epoch();
  }
  if (!has_gaps) return std::nullopt;
  return static_cast<double>(samples) / static_cast<double>(most.steps_per_epoch());
}

std::vector<int> RunSchedule::clients_in_order(int64_t sequence) const {
  const int64_t end = end_of_round(sequence);
  const RandomStream stream(experiment_.seed, "clients", round_of(at(end - 1).order.step));
  const Item first = at(sequence);
  std::vector<int> clients;
  for (const int64_t index : stream.permutation(std::ssize(experiment_.clients->members))) {
    bool has_work = false;
    for (int64_t item = sequence; item < end && !has_work; ++item)
      has_work = own_batches(*first.phase, first.work().source, first.batch + (item - sequence),
                             static_cast<int>(index))
                     .count > 0;
    if (has_work) clients.push_back(static_cast<int>(index));
  }
  return clients;
}

int64_t RunSchedule::samples_of_turn(int64_t sequence, int client) const {
  const Item first = at(sequence);
  const Batching own{experiment_.clients->members.at(client).samples[kTraining],
                     first.phase->training.batching.batch_size};
  int64_t samples = 0;
  for (int64_t place = end_of_round(sequence) - sequence; place-- > 0;) {
    const OwnBatches batches = own_batches(*first.phase, kTraining, first.batch + place, client);
    for (int64_t part = 0; part < batches.count; ++part) samples += own.size_of(batches.first + part);
  }
  return samples;
}

// A longer run is taken to go on as its beginning does. Sites that have yet to come may still fill its
// rounds.
void RunSchedule::refuse_thin_secure_rounds() const {
  constexpr int kMostRounds = 1000;
  const std::optional<Clients>& clients = experiment_.clients;
  if (!trains_ || !clients || !clients->sums_securely() ||
      !std::ranges::all_of(clients->members, &Client::is_described))
    return;
  for (int64_t item = 0, rounds = 0; item < size() && rounds < kMostRounds;
       item = end_of_round(item), ++rounds) {
    const int64_t able = std::min(std::ssize(clients_in_order(item)), clients->chosen());
    if (at(item).trains() && able < clients->secure_threshold)
      throw error(Code::value, "only {} client(s) have samples in round {}, but secure aggregation needs {}",
                  able, round_of(at(item).order.step), clients->secure_threshold)
          .hint("make the rounds longer, with 'average_every: epoch' and whole epochs");
  }
}

int64_t RunSchedule::round_of(int64_t step) const {
  int64_t rounds = 0;
  for (const Phase& phase : experiment_.phases)
    rounds += ceil_div(std::clamp<int64_t>(step - phase.earlier_steps, 0, phase.training.steps),
                       round_steps(phase));
  return rounds;
}

std::vector<Names> divide_into_chunks(const std::map<std::string, double>& bytes_by_name, int64_t count) {
  double total = 0;
  for (const auto& [name, bytes] : bytes_by_name) total += bytes;
  std::map<int64_t, Names> by_number;
  double before = 0;
  for (const auto& [name, bytes] : bytes_by_name) {
    const double middle = (before + (bytes / 2)) / (total + 1);
    by_number[static_cast<int64_t>(middle * static_cast<double>(count))].push_back(name);
    before += bytes;
  }
  std::vector<Names> chunks;
  for (auto& [number, names] : by_number) chunks.push_back(std::move(names));
  return chunks;
}

}  // namespace baton
