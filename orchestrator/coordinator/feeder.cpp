#include "baton/orchestrator/coordinator/feeder.h"

#include <set>

namespace baton {

Feeder::Feeder(const Program& program)
    : experiment_(program.experiment()),
      train_order_(experiment_.training.batching, experiment_.training.shuffle, experiment_.seed),
      test_order_(program.test_batching(), false, 0) {}

Feeder::Feed Feeder::feed(const Program::Item& item, const std::vector<StageProgram>& stages) {
  const Order& order = item.order;
  const Dataset& data = order.trains ? experiment_.objective.data : experiment_.test;
  const auto rows = order.trains ? train_order_.rows(order.step) : test_order_.rows(item.test_batch);
  Feed feed{.samples = std::ssize(rows)};
  TensorMap scales;
  for (const Loss& loss : experiment_.objective.losses) {
    const double count = feed.counts[loss.name] = loss_count(loss, data, rows);
    scales[scale_input(loss)] = Tensor::floats({}, {static_cast<float>(count > 0 ? loss.weight / count : 0)});
  }

  std::vector<std::set<std::pair<int, std::string>>> reads(stages.size());  // lanes and names
  for (const StageProgram& stage : stages) {
    for (const TensorInfo& tensor : stage.graphs[order.graph].tensors) {
      if (tensor.role == Role::input) reads[stage.index].emplace(tensor.lane, tensor.name);
    }
  }
  const Graph& any = stages[0].graphs[order.graph];
  for (int index = 0; index < any.micro_batches(); ++index) {
    const MicroBatch micro_batch = locate_micro_batch(any.lanes, index);
    for (const StageProgram& stage : stages) {
      for (const auto& [lane, name] : reads[stage.index]) {
        const Field* field = data.find(name);
        if (lane != micro_batch.lane || (field == nullptr && !scales.contains(name))) continue;
        feed.tensors.push_back(
            {order.sequence, stage.index, index, name,
             field == nullptr ? scales[name]
                              : field->gather(rows.subspan(micro_batch.first_sample, micro_batch.samples))});
      }
    }
  }
  return feed;
}

}  // namespace baton
