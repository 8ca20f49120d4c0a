#include "baton/orchestrator/run/feeder.h"

#include <algorithm>

#include "baton/engine/platform/system.h"
#include "baton/engine/samples/lengths.h"
#include "baton/protocol/privacy/lots.h"

namespace baton {
namespace {

constexpr int kMostLoaders = 8;

/// By lane, and then by name.
using InputShapes = std::map<int, std::map<std::string, Shape>>;

InputShapes inputs_by_lane(const Graph& graph) {
  InputShapes inputs;
  for (const TensorInfo& tensor : graph.tensors) {
    if (tensor.role == Role::input) inputs[tensor.lane][tensor.name] = tensor.type.shape;
  }
  return inputs;
}

/// The inputs of each stage for each micro-batch. `other` gives those that are neither fields nor in the
/// cache.
std::vector<TensorValue> stage_inputs(
    const Prefetcher::Batch& samples, const TensorMap& loaded, const std::vector<StageProgram>& stages,
    int graph, const TargetCache* cache,
    const std::function<Tensor(const std::string&, const MicroBatch&)>& other) {
  // Not defined for an input that another stage or an owner gives.
  const auto value_of = [&](const std::string& name, const Shape& shape, const MicroBatch& part) {
    const auto rows = std::span(samples.rows).subspan(part.first_sample, part.samples);
    if (cache != nullptr && cache->has(name)) return cache->gather(name, rows, shape);
    if (const Field* field = samples.data->find(name); field != nullptr && field->owner.empty()) {
      const Tensor values = samples.part(*field, loaded, part.first_sample, part.samples);
      const bool is_cut = field->is_padded() && !samples.data->lengths.empty();
      return is_cut ? cut_to_length(values, shape.back(), *samples.data, rows) : values;
    }
    return other(name, part);
  };
  std::vector<TensorValue> tensors;
  std::vector<InputShapes> inputs;
  for (const StageProgram& stage : stages) inputs.push_back(inputs_by_lane(stage.graphs[graph]));
  const Graph& first = stages[0].graphs[graph];
  for (int index = 0; index < first.micro_batches(); ++index) {
    const MicroBatch part = locate_micro_batch(first.lanes, index);
    for (const StageProgram& stage : stages) {
      for (const auto& [name, shape] : inputs[stage.index][part.lane]) {
        Tensor value = value_of(name, shape, part);
        if (value.defined())
          tensors.push_back(
              {.stage = stage.index, .micro_batch = index, .name = name, .value = std::move(value)});
      }
    }
  }
  return tensors;
}

}  // namespace

Feeder::Feeder(const RunSchedule& schedule, const Phase& phase)
    : schedule_(schedule),
      experiment_(schedule.experiment()),
      fill_order_(phase.training.batching, false, 0),
      prefetcher_(std::min(available_cores(), kMostLoaders)),
      answers_(experiment_, phase) {
  const int64_t batch_size = phase.training.batching.batch_size;
  const int64_t clients = experiment_.clients ? std::ssize(experiment_.clients->members) : 0;
  client_orders_.resize(clients);
  for (const Source source : kSources) {
    const bool shuffles = source == kTraining && phase.training.shuffle;
    // Where clients divide each batch, this order gives the batch of all of them together.
    orders_.emplace_back(
        Batching{experiment_.data(source).samples(), batch_size * std::max<int64_t>(clients, 1)}, shuffles,
        phase.shuffle_seed(experiment_.seed));
    for (int index = 0; index < clients; ++index) {
      client_orders_[index].emplace_back(
          Batching{experiment_.clients->members[index].samples.at(source), batch_size}, shuffles,
          phase.shuffle_seed(experiment_.seed, index));
    }
  }
}

Prefetcher::Batch Feeder::next_rows(const RunSchedule::Item& item, BatchOrder& order, int64_t number) const {
  const std::span<const int64_t> rows = order.rows(number);
  return {.data = &experiment_.data(item.work().source),
          .rows = {rows.begin(), rows.end()},
          .draw = item.trains() ? order.draw(number) : Draw{}};
}

Prefetcher::Batch Feeder::client_rows_of(const RunSchedule::Item& item) {
  const RunBatch& work = item.work();
  Prefetcher::Batch own = next_rows(item, client_orders_.at(item.client)[work.source], work.number);
  if (item.trains() && experiment_.clients->divide_batches) {
    const Prefetcher::Batch whole = next_rows(item, orders_[kTraining], item.batch);
    std::copy_n(whole.rows.begin() + work.first_sample, own.rows.size(), own.rows.begin());
    own.draw = whole.draw;
    return own;
  }
  // The rows count within the client's share, unless the client owns its data and so has no share here.
  const Ints& share = experiment_.clients->members[item.client].rows.at(work.source);
  if (share.empty()) return own;
  for (int64_t& row : own.rows) row = share[row];
  return own;
}

Prefetcher::Batch Feeder::rows_of(const RunSchedule::Item& item) {
  if (experiment_.clients) return client_rows_of(item);
  return next_rows(item, item.fills_cache ? fill_order_ : orders_[item.work().source], item.batch);
}

void Feeder::prefetch_after(const RunSchedule::Item& item) {
  // Which client comes next is not known here. The coordinator asks for their batches early instead.
  if (experiment_.clients) return;
  const int64_t depth =
      Prefetcher::depth(experiment_.data(item.work().source), item.phase->training.batching.batch_size);
  const int64_t place = item.order.sequence;
  const Segment& segment = item.fills_cache ? *schedule_.filling(*item.phase) : schedule_.segment_at(place);
  for (int64_t next = place + 1; next <= place + depth && next < segment.end; ++next) {
    const RunSchedule::Item later =
        item.fills_cache ? RunSchedule::fill_item(segment, next) : schedule_.at(next);
    if (!later.draws_lot()) prefetcher_.request(rows_of(later));
  }
}

work::Batch Feeder::load(const RunSchedule::Item& item, const std::vector<StageProgram>& stages,
                         const TargetCache* cache, const std::optional<AnswerDraft>& written) {
  const Prefetcher::Batch samples = rows_of(item);
  const bool has_writer = item.phase->teacher_writer || item.phase->student_writer;
  if (has_writer && !written) {
    if (std::optional<AnswerDraft> draft = answers_.draft_for(item, samples))
      return {.draft = std::move(draft)};
  }
  prefetcher_.request(samples);
  prefetch_after(item);
  TensorMap loaded = prefetcher_.take(samples);

  work::Batch batch{.tally = {.samples = std::ssize(samples.rows)}};
  if (experiment_.codecs.sends_changes && item.trains()) batch.samples = samples.rows;
  const int64_t tokens =
      has_writer ? answers_.fill_in(samples, written, loaded) : count_tokens(*samples.data, samples.rows);
  if (tokens > 0) batch.tally.sums[kTokensMetric] = static_cast<double>(tokens);
  TensorMap scales;
  for (const Loss& loss : item.phase->objective.losses) {
    // The owner of the labels counts them.
    if (!loss.item_field.empty() && !experiment_.objective.data.find(loss.item_field)->owner.empty())
      continue;
    const Field* items = samples.data->find(loss.item_field);
    const double count = batch.tally.counts[loss.name] =
        items == nullptr ? loss_count(loss, *samples.data, samples.rows)
                         : loss_count(loss, samples.part(*items, loaded, 0, std::ssize(samples.rows)));
    scales[scale_input(loss)] = loss_scale(item.weight_of(loss), count);
    if (loss.counts_class_weights())
      batch.tally.counts[loss.unweighted().name] =
          loss_count(loss.unweighted(), samples.part(*items, loaded, 0, std::ssize(samples.rows)));
  }

  batch.tensors = stage_inputs(samples, loaded, stages, item.work().graph, cache,
                               [&](const std::string& name, const MicroBatch&) {
                                 return scales.contains(name) ? scales.at(name) : Tensor();
                               });
  std::vector<RecycledSize> sizes;
  for (const TensorValue& tensor : batch.tensors) sizes.emplace_back(tensor.value.type().bytes());
  for (const auto& [name, whole] : loaded) sizes.emplace_back(whole.type().bytes());
  recycled_ = std::move(sizes);
  return batch;
}

work::Batch Feeder::load_lot(const RunSchedule::Item& item, const std::vector<StageProgram>& stages,
                             const TargetCache* cache, const Secret& secret, uint64_t draw) {
  const Client* client = experiment_.clients ? &experiment_.clients->members.at(item.client) : nullptr;
  Batching batching = item.phase->training.batching;
  if (client != nullptr) batching.samples = client->samples[kTraining];
  // No log may tell its own size. It counts as the mean, or so that a client's epoch weighs as its samples.
  work::Batch batch{.tally = {.samples = batching.size_of(client == nullptr ? 1 : item.work().number)}};
  if (!experiment_.owned.empty()) return batch;
  Lot lot(batching.samples, batching.size_of(1),
          client == nullptr ? secret : secret_of_client(secret, item.client), draw);
  const std::map<int64_t, int>& graphs = schedule_.segment_at(item.order.sequence).lot_graphs;
  const auto [places, graph] = *graphs.lower_bound(std::min(lot.size(), graphs.rbegin()->first));
  Prefetcher::Batch samples{&experiment_.data(kTraining), lot.fill(places),
                            orders_[kTraining].draw(item.batch)};
  if (client != nullptr) {
    for (int64_t& row : samples.rows) row = client->rows[kTraining].at(row);
  }
  prefetcher_.request(samples);
  batch.graph = graph;
  batch.tensors = stage_inputs(
      samples, prefetcher_.take(samples), stages, graph, cache,
      [&](const std::string& name, const MicroBatch& part) {
        return name == kLotInput ? lot.input(item.work().weights, part.first_sample, part.samples) : Tensor();
      });
  return batch;
}

}  // namespace baton
