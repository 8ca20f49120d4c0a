#include "baton/engine/model/objective.h"

#include <algorithm>

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/ops/ops.h"

namespace baton {

Value Objective::field(Builder& builder, const std::string& name,
                       std::map<std::string, Value>& fields) const {
  Value& value = fields[name];
  if (value) return value;
  const Field* source = data.find(name);
  BATON_CHECK(source != nullptr);
  const int64_t samples = builder.graph().lanes.at(builder.cursor().lane).samples;
  return value = prepare_field(builder.input(name, source->batch_type(samples)), *source, transforms);
}

Lowering Objective::lower(Builder& builder, Mode mode, std::map<std::string, Value>& fields) const {
  Lowering lowering(builder, model, mode);
  for (const std::string& input : model.inputs) {
    // A field is prepared where it is first read, so it travels there as stored.
    const auto reader = std::ranges::find_if(model.operations, [&](const Operation& operation) {
      return std::ranges::count(operation.inputs, input) > 0;
    });
    builder.cursor().position = static_cast<int>(reader - model.operations.begin());
    lowering.bind(input, field(builder, input_fields.at(input), fields));
  }
  lowering.run();
  return lowering;
}

const Loss* Objective::classification() const {
  const auto found = std::ranges::find_if(losses, [](const Loss& loss) { return loss.classes > 0; });
  return found == losses.end() ? nullptr : &*found;
}

Graph Objective::build(const std::vector<Lane>& lanes, Mode mode) const {
  Builder builder(lanes);
  std::vector<Seed> seeds;
  std::map<std::string, Value> metrics;
  const auto add_metric = [&](const std::string& name, const Value& value) {
    const Value total = ops::accumulate(value);
    metrics[name] = metrics[name] ? metrics[name] + total : total;
  };
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    builder.cursor() = {.lane = lane};
    std::map<std::string, Value> inputs;
    Lowering lowering = lower(builder, mode, inputs);
    for (const Loss& loss : losses) {
      builder.cursor().position = loss.position;
      // Each term reads its fields afresh, so that labels go straight to its stage.
      std::map<std::string, Value> fields;
      const auto resolve = [&](const TensorName& name) {
        return name.is_field ? field(builder, name.name, fields) : lowering.value(name.name);
      };
      const Value prediction = resolve(loss.prediction);
      const Value target = resolve(loss.target);
      const Value sum = loss_sum(loss, prediction, target);
      add_metric(loss.name, sum);
      if (mode == Mode::training) {
        seeds.push_back({sum, builder.input(scale_input(loss), {})});
      } else if (&loss == classification()) {
        add_metric(std::string(kCorrectMetric), correct_count(loss, prediction, target));
      }
    }
  }
  for (const auto& [name, value] : metrics) builder.output(OutputKind::metric, name, value);
  differentiate(builder, seeds);
  return builder.finish();
}

}  // namespace baton
