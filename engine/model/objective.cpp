#include "baton/engine/model/objective.h"

#include <algorithm>

#include <cmath>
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

void Objective::check_indices(const Dataset& samples) const {
  const Names renames = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"};
  std::map<std::string, std::string> field_of = input_fields;
  for (const Operation& operation : model.operations) {
    const Names& in = operation.inputs;
    if (!in.empty() && field_of.contains(in[0]) && std::ranges::count(renames, operation.type) > 0)
      field_of[operation.outputs[0]] = field_of[in[0]];
    if (operation.type != "Gather" || in.size() != 2 || !field_of.contains(in[1]) ||
        !model.weights.contains(in[0]))
      continue;
    const Field* source = samples.find(field_of[in[1]]);
    const Shape& table = model.weights.at(in[0]).value.shape();
    if (source == nullptr || !source->values.defined() || table.empty() ||
        operation.attributes.integer("axis", 0) != 0)
      continue;
    for (int64_t i = 0, count = source->values.elements(); i < count; ++i) {
      const double index = source->values.at(i);
      if (index >= 0 && index < static_cast<double>(table[0]) && index == std::floor(index)) continue;
      throw error(Code::data, "{} has the number {} in sample {}, but {} looks up 0 to {}",
                  source->file.string(), index, i / source->batch_type(1).elements(), operation.label,
                  table[0] - 1)
          .at(source->where);
    }
  }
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
