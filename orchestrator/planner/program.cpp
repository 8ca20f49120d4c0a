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

Program::Program(const Experiment& experiment, Mode purpose)
    : experiment_(experiment),
      steps_(purpose == Mode::training ? experiment.training.steps : 0),
      test_{experiment.test.samples(), experiment.training.batching.batch_size} {
  const Training& training = experiment.training;
  const auto add = [&](Mode mode, int64_t samples) {
    if (!graph_index_.emplace(std::pair{mode, samples}, static_cast<int>(graphs_.size())).second) return;
    graphs_.push_back(experiment.objective.build(split_batch(samples, training.micro_batches), mode));
  };
  if (steps_ > 0) {
    add(Mode::training, training.batching.size_of(1));
    refuse_lone_batch_norm(experiment.objective.model, graphs_[0]);
    add(Mode::training, training.batching.size_of(std::min(steps_, training.batching.steps_per_epoch())));
  }
  if (test_.samples > 0) {
    add(Mode::evaluation, test_.size_of(1));
    add(Mode::evaluation, test_.size_of(batches_per_evaluation()));
  }
  if (steps_ > 0 && std::ranges::count(graphs_[0].outputs, OutputKind::gradient, &Output::kind) == 0) {
    throw error(Code::value, "there is nothing to train: no loss depends on a parameter of '{}'",
                experiment.model_name)
        .at(experiment.objective.model.operations.back().where);
  }
}

int64_t Program::size() const { return steps_ + (epochs() * batches_per_evaluation()); }

int64_t Program::sequence_after(int64_t step) const {
  return step == 0 ? 0
                   : step + ((experiment_.training.batching.epoch_of(step) - 1) * batches_per_evaluation());
}

Program::Item Program::at(int64_t sequence) const {
  const Training& training = experiment_.training;
  const int64_t per_epoch = training.batching.steps_per_epoch();
  const int64_t earlier_epochs = std::min(sequence / (per_epoch + batches_per_evaluation()), epochs() - 1);
  const int64_t offset = sequence - (earlier_epochs * (per_epoch + batches_per_evaluation()));
  const int64_t steps = std::min(per_epoch, steps_ - (earlier_epochs * per_epoch));

  Item item{{sequence, (earlier_epochs * per_epoch) + std::min(offset + 1, steps)}, earlier_epochs + 1};
  item.order.trains = offset < steps;
  if (item.order.trains) {
    item.order.graph = graph_index_.at({Mode::training, training.batching.size_of(item.order.step)});
    item.order.rate = training.schedule.rate(item.order.step);
  } else {
    item.test_batch = offset - steps + 1;
    item.ends_evaluation = item.test_batch == batches_per_evaluation();
    item.order.graph = graph_index_.at({Mode::evaluation, test_.size_of(item.test_batch)});
  }
  return item;
}

}  // namespace baton
