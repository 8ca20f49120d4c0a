#include "baton/orchestrator/planner/program.h"

#include <algorithm>
#include "baton/engine/graph/primitive.h"

namespace baton {

namespace {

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

}  // namespace

double Program::Item::weight_of(const Loss& loss) const {
  return order.trains ? loss.weight_at(static_cast<double>(batch) /
                                       static_cast<double>(phase->training.batching.steps_per_epoch()))
                      : loss.weight;
}

Program::Program(const Experiment& experiment, Mode purpose)
    : experiment_(experiment), trains_(purpose == Mode::training) {
  for (const Phase& phase : std::span(experiment.phases).last(trains_ ? experiment.phases.size() : 1))
    add_phase(phase);
}

void Program::add_phase(const Phase& phase) {
  const Training& training = phase.training;
  const Objective& objective = phase.objective;
  const Batching test = test_batching(phase);
  const auto add = [&](Segment& segment, Mode mode, const Batching& batching, int64_t last) {
    for (const int64_t samples :
         {batching.size_of(1), batching.size_of(std::min(last, batching.steps_per_epoch()))}) {
      if (!segment.graph_index.emplace(std::pair{mode, samples}, static_cast<int>(segment.graphs.size()))
               .second)
        continue;
      const std::vector<Lane> lanes = split_batch(samples, training.micro_batches);
      segment.graphs.push_back(segment.fills_cache ? objective.build_targets(lanes)
                                                   : objective.build(lanes, mode));
    }
  };
  const int64_t first = segments_.empty() ? 0 : size();
  Segment& segment = segments_.emplace_back(
      Segment{.phase = &phase,
              .first = first,
              .end = first + steps_of(phase) + ((trains_ ? phase.epochs() : 1) * test.steps_per_epoch())});
  if (trains_) add(segment, Mode::training, training.batching, training.steps);
  if (test.samples > 0) add(segment, Mode::evaluation, test, test.steps_per_epoch());
  if (!trains_) return;
  refuse_lone_batch_norm(objective.model, segment.graphs[0]);
  if (phase.students.empty() ||
      std::ranges::count(segment.graphs[0].outputs, OutputKind::gradient, &Output::kind) == 0) {
    throw error(Code::value, "there is nothing to train{}: no loss depends on a parameter that is not frozen",
                phase.name.empty() ? "" : fmt::format(" in the phase '{}'", phase.name))
        .at(objective.model.operations.back().where);
  }
  if (std::ranges::none_of(objective.losses, &Loss::is_cached)) return;
  const int64_t blocks = training.batching.steps_per_epoch();
  add(fillings_.emplace_back(Segment{.phase = &phase, .fills_cache = true, .end = blocks}), Mode::evaluation,
      training.batching, blocks);
}

const Segment& Program::segment_at(int64_t sequence) const {
  return *std::ranges::upper_bound(segments_.begin(), segments_.end() - 1, sequence, {}, &Segment::end);
}

const Segment* Program::filling(const Phase& phase) const {
  const auto found = std::ranges::find(fillings_, &phase, &Segment::phase);
  return found == fillings_.end() ? nullptr : &*found;
}

Program::Item Program::fill_item(const Segment& filling, int64_t block) {
  const int graph =
      filling.graph_index.at({Mode::evaluation, filling.phase->training.batching.size_of(block + 1)});
  return {.order = {.sequence = block, .graph = graph},
          .phase = filling.phase,
          .batch = block + 1,
          .fills_cache = true};
}

int64_t Program::sequence_after(int64_t step) const {
  if (step == 0) return 0;
  const Segment& segment =
      *std::ranges::find_if(segments_.begin(), segments_.end() - 1,
                            [&](const Segment& known) { return step <= known.phase->last_step(); });
  const Phase& phase = *segment.phase;
  const int64_t own = step - phase.earlier_steps;
  return segment.first + own +
         ((phase.training.batching.epoch_of(own) - 1) * test_batching(phase).steps_per_epoch());
}

int64_t Program::sequence_after_evaluation(int64_t step) const {
  return step == experiment_.steps() ? size() : sequence_after(step + 1) - 1;
}

Program::Item Program::at(int64_t sequence) const {
  const Segment& segment = segment_at(sequence);
  const Phase& phase = *segment.phase;
  const Training& training = phase.training;
  const Batching test = test_batching(phase);
  const int64_t per_epoch = training.batching.steps_per_epoch();
  const int64_t earlier_epochs =
      trains_
          ? std::min((sequence - segment.first) / (per_epoch + test.steps_per_epoch()), phase.epochs() - 1)
          : 0;
  const int64_t offset = sequence - segment.first - (earlier_epochs * (per_epoch + test.steps_per_epoch()));
  const int64_t steps = std::min(per_epoch, steps_of(phase) - (earlier_epochs * per_epoch));
  const int64_t own_step = (earlier_epochs * per_epoch) + std::min(offset + 1, steps);
  Item item{{sequence, phase.earlier_steps + own_step}, &phase, phase.earlier_epochs + earlier_epochs + 1};
  item.order.trains = offset < steps;
  if (item.order.trains) {
    item.batch = own_step;
    item.order.graph = segment.graph_index.at({Mode::training, training.batching.size_of(own_step)});
    for (const Schedule& schedule : training.schedules) item.order.rates.push_back(schedule.rate(own_step));
  } else {
    item.batch = offset - steps + 1;
    item.ends_evaluation = item.batch == test.steps_per_epoch();
    item.order.graph = segment.graph_index.at({Mode::evaluation, test.size_of(item.batch)});
  }
  item.order.batch = item.batch;
  for (const Loss& loss : phase.objective.losses) item.order.weights.push_back(item.weight_of(loss));
  return item;
}

}  // namespace baton
