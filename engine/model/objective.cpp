#include "baton/engine/model/objective.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/autodiff/sample_clipping.h"
#include "baton/engine/losses/head.h"
#include "baton/engine/losses/meaning.h"
#include "baton/engine/losses/soft_targets.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// The position of the first operation that reads each tensor.
std::map<std::string, int> first_readers(const Model& model) {
  std::map<std::string, int> positions;
  for (int position = 0; position < std::ssize(model.operations); ++position) {
    const Operation& operation = model.operations[position];
    for (const std::string& name : operation.inputs) positions.try_emplace(name, position);
    if (operation.adapted.empty()) continue;
    const Adapter& adapter = model.adapters.at(operation.adapted);
    for (const std::string& name : {adapter.down, adapter.up}) positions.try_emplace(name, position);
  }
  return positions;
}

Names tensors_read_by(const std::vector<Loss>& losses) {
  Names names;
  for (const Loss& loss : losses) {
    for (const TensorName& tensor : loss.tensors()) names.push_back(tensor.name);
  }
  return names;
}

/// Each term reads its fields afresh, so that labels go straight to its stage.
Value tensor_named(const Objective& objective, Builder& builder, Lowering& lowering, const TensorName& name,
                   Mode mode) {
  return name.is_field ? objective.field(builder, name.name, objective.transforms, mode)
                       : lowering.value(name.name);
}

/// They are condensed where the last of them is computed, so that only the result crosses a link.
Values live_targets(const Objective& objective, Builder& builder, Lowering& lowering, const Loss& loss,
                    Mode mode) {
  int position = -1;
  for (const Loss::Target& target : loss.targets)
    position = std::max(position, target.tensor.is_field ? -1 : target.tensor.position);
  builder.cursor() = {builder.cursor().lane, position < 0 ? Pass::backward : Pass::forward,
                      position < 0 ? loss.prediction.position : position};
  Values targets;
  for (const Loss::Target& target : loss.targets) {
    Value tensor = tensor_named(objective, builder, lowering, target.tensor, mode);
    if (loss.traits().compares == LossTraits::Compares::logits) {
      tensor = as_logits(loss, tensor, target.tensor.meaning);
    } else if (loss.classes > 0 && !target.tensor.is_field) {
      tensor = as_probabilities(loss, tensor, target.tensor.meaning);
    }
    targets.push_back(tensor);
  }
  // Knowing which items count saves the teacher work, but is no reason for an owner's field to leave it.
  const Field* items = objective.data.find(loss.item_field);
  const bool skips = items != nullptr && items->owner.empty();
  return condense_targets(loss, targets, skips ? objective.field(builder, items->name, {}) : Value());
}

LossInputs loss_inputs(const Objective& objective, Builder& builder, Lowering& lowering, const Loss& loss,
                       Mode mode) {
  LossInputs inputs{.target = live_targets(objective, builder, lowering, loss, mode)};
  builder.cursor() = {builder.cursor().lane, Pass::backward, loss.prediction.position};
  for (size_t i = 0; loss.is_cached && mode == Mode::training && i < inputs.target.size(); ++i)
    inputs.target[i] = builder.input(cached_input(loss, i), inputs.target[i].type());
  inputs.prediction = as_logits(loss, tensor_named(objective, builder, lowering, loss.prediction, mode),
                                loss.prediction.meaning);
  for (const TensorName& operand : loss.operands)
    inputs.operands.push_back(tensor_named(objective, builder, lowering, operand, mode));
  if (!loss.item_field.empty())
    inputs.items = loss.takes_labels ? inputs.target[0] : objective.field(builder, loss.item_field, {});
  if (const LossAdapter* adapter = loss.adapter()) {
    for (const std::string& name : adapter->weights) inputs.adapter.push_back(lowering.value(name));
  }
  // The norms of a head's gradient need those of its logits, which the chunked form never has.
  const bool needs_logits = objective.privacy && mode == Mode::training && trains_head(loss, inputs);
  if (!needs_logits) inputs.head = chunked_head(loss, inputs, mode == Mode::training);
  return inputs;
}

/// The term's sum in training. Of mixed samples, it is the blend of the sums with both samples' labels.
Value training_sum(const Objective& objective, const Loss& loss, const LossInputs& inputs) {
  const Value sum = loss_sum(loss, inputs);
  if (!objective.mixing.is_on()) return sum;
  const std::set<std::string> mixed = objective.input_fields();
  LossInputs swapped = inputs;
  bool has_labels = false;
  const auto take_partner = [&](const TensorName& name, Value& value) {
    if (!name.is_field || mixed.contains(name.name)) return;
    value = partners_of(value);
    has_labels = true;
  };
  for (size_t i = 0; i < loss.operands.size(); ++i) take_partner(loss.operands[i], swapped.operands[i]);
  for (Value& target : swapped.target) take_partner(loss.targets[0].tensor, target);
  if (swapped.items && (has_labels || loss.traits().items_are_classes))
    take_partner({loss.item_field, true}, swapped.items);
  if (!has_labels) return sum;
  swapped.head = chunked_head(loss, swapped, true);
  const Value share =
      own_share(objective.mixing, sum.builder(), objective.data.find(*mixed.begin())->values.shape());
  const Value own = sum * share;
  return own + (loss_sum(loss, swapped) * (1 - share));
}

void add_averages(const Objective& objective, const std::map<std::string, Value>& averages,
                  Builder& builder) {
  for (const Part& part : objective.parts) {
    if (part.average_of.empty() || !objective.find_part(part.average_of)->changes()) continue;
    for (const auto& [name, value] : averages) {
      if (name.starts_with(part.prefix)) builder.output(OutputKind::statistic, name, value);
    }
  }
}

Graph finish(const Objective& objective, Builder& builder) {
  return round_saved_activations(multiply_in_integers(builder.finish(), objective.model.quantized_weights()));
}

Value part_of_lot(const Objective& objective, Builder& builder, int64_t first,
                  std::optional<int64_t> count = {}) {
  const int64_t size = LotLayout{std::ssize(objective.losses)}.first_member() +
                       builder.graph().lanes.at(builder.cursor().lane).samples;
  return ops::narrow(builder.input(kLotInput, {DType::f32, {size}}), 0, first, count.value_or(size - first));
}

/// A sample's loss is divided by the most items that it can have. Their count over the batch would let one
/// sample change the others' gradients.
Graph build_private(const Objective& objective, const std::vector<Lane>& lanes) {
  Builder builder(lanes);
  std::vector<Seed> seeds;
  std::map<std::string, Value> averages;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    builder.cursor() = {.lane = lane};
    Lowering lowering = objective.lower(builder, Mode::training, averages);
    for (int64_t place = 0; place < std::ssize(objective.losses); ++place) {
      const Loss& loss = objective.losses[place];
      if (loss.is_probe) continue;
      const Value sum = loss_sum(loss, loss_inputs(objective, builder, lowering, loss, Mode::training));
      const Value weight = ops::reshape(part_of_lot(objective, builder, LotLayout::kKeyWords + place, 1), {});
      seeds.push_back({sum, weight / static_cast<double>(loss.items_per_sample)});
    }
  }
  add_averages(objective, averages, builder);
  const auto refuse = [&](const Node& node, const std::string& why) {
    const Operation& operation = objective.model.operations.at(node.position);
    return error(Code::unsupported, "differential privacy cannot be had, since {}{} {}",
                 node.pass == Pass::backward ? "the loss after " : "", operation.label, why)
        .at(operation.where);
  };
  const int64_t first_member = LotLayout{std::ssize(objective.losses)}.first_member();
  differentiate(
      builder, seeds,
      SampleClipping{.most_norm = objective.privacy->clip,
                     .expected_samples = static_cast<double>(objective.privacy->expected_samples),
                     .members = [&](Builder& at) { return part_of_lot(objective, at, first_member); },
                     .refuse = refuse});
  return finish(objective, builder);
}

/// The node, if any, that only gives a tensor another layout. Its readers may have gone past that.
const Node* rearrangement_of(const Value& tensor) {
  const Node* turning = tensor.made_by("Transpose");
  return turning == nullptr ? tensor.made_by("Reshape") : turning;
}

Value source_of(const Value& tensor) {
  const Node* node = rearrangement_of(tensor);
  return node == nullptr ? tensor : source_of({tensor.builder(), node->inputs[0]});
}

/// Takes `values` from the layout of source_of(tensor) to the tensor's own.
Value laid_out_like(const Value& tensor, const Value& values) {
  if (rearrangement_of(tensor) == nullptr) return values;
  const Node node = *rearrangement_of(tensor);
  const Value before = laid_out_like({tensor.builder(), node.inputs[0]}, values);
  return tensor.builder().add(*node.primitive, {before}, node.attributes)[0];
}

}  // namespace

const Part* Objective::find_part(std::string_view name) const {
  const auto found = std::ranges::find(parts, name, &Part::name);
  return found == parts.end() ? nullptr : &*found;
}

Objective Objective::with_length(int64_t length) const {
  Objective cut = *this;
  for (Field& field : cut.data.fields) {
    if (length > 0 && field.is_padded())
      field.values = Tensor({field.values.dtype(), {field.samples(), length}}, nullptr);
  }
  return cut;
}

Value Objective::field(Builder& builder, const std::string& name, const Transforms& applied,
                       Mode mode) const {
  const Field* source = data.find(name);
  BATON_CHECK(source != nullptr);
  const int64_t samples = builder.graph().lanes.at(builder.cursor().lane).samples;
  const Value stored = builder.input(name, source->batch_type(samples));
  const bool is_mixed = mode == Mode::training && mixing.is_on() && input_fields().contains(name);
  return prepare_field(is_mixed ? mix_samples(mixing, stored) : stored, *source, applied);
}

std::set<std::string> Objective::input_fields() const {
  std::set<std::string> names;
  for (const Part& part : parts) {
    for (const auto& entry : part.input_fields) names.insert(entry.second);
  }
  return names;
}

std::vector<Dependence> Objective::dependences(int64_t samples) const {
  Builder builder({{samples, 1}});
  std::map<std::string, Value> averages;
  Lowering lowering = lower(builder, Mode::evaluation, averages);
  std::vector<Dependence> found;
  for (const Loss& loss : losses)
    found.push_back(
        dependence_of(loss_sum(loss, loss_inputs(*this, builder, lowering, loss, Mode::training))));
  return found;
}

Lowering Objective::lower(Builder& builder, Mode mode, std::map<std::string, Value>& averages,
                          Precision products, Names also_read) const {
  Lowering lowering(builder, model, mode, products);
  std::map<std::string, int> readers = first_readers(model);
  for (const Part& part : parts) {
    for (const auto& [input, name] : part.input_fields) {
      // A field is prepared where it is first read, so it travels there as stored.
      builder.cursor().position = readers[part.prefix + input];
      lowering.bind(part.prefix + input, field(builder, name, part.transforms, mode));
    }
    for (const auto& [name, weight] : part.model.weights) {
      if (part.average_of.empty() || weight.role != Role::statistic) continue;
      const std::string source = find_part(part.average_of)->prefix + name;
      Value& average = averages[part.prefix + name];
      builder.cursor().position = readers[source];
      if (!average) {
        const Value kept = lowering.value(part.prefix + name) * part.decay;
        average = builder.add("StopGradient", {kept + (lowering.value(source) * (1 - part.decay))})[0];
      }
      lowering.bind(part.prefix + name, average);
    }
  }
  std::ranges::copy(tensors_read_by(losses), std::back_inserter(also_read));
  lowering.run(also_read);
  return lowering;
}

std::vector<std::pair<std::string, const Operation*>> Objective::lookups() const {
  std::vector<std::pair<std::string, const Operation*>> found;
  const Names renames = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"};
  std::map<std::string, std::string> field_of;
  for (const Part& part : parts) {
    for (const auto& [input, name] : part.input_fields) field_of[part.prefix + input] = name;
  }
  for (const Operation& operation : model.operations) {
    const Names& in = operation.inputs;
    if (!in.empty() && field_of.contains(in[0]) && std::ranges::count(renames, operation.type) > 0)
      field_of[operation.outputs[0]] = field_of[in[0]];
    if (operation.type == "Gather" && in.size() == 2 && field_of.contains(in[1]) &&
        model.weights.contains(in[0]) && operation.attributes.integer("axis", 0) == 0)
      found.emplace_back(field_of[in[1]], &operation);
  }
  return found;
}

void Objective::check_indices(const Dataset& samples) const {
  for (const auto& [name, lookup] : lookups()) {
    const Field* source = samples.find(name);
    const Shape& table = model.weights.at(lookup->inputs[0]).value.shape();
    if (source == nullptr || table.empty()) continue;
    source->check_values([file = source->file.string(), where = source->where, label = lookup->label,
                          rows = table[0]](double index, int64_t sample) {
      if (index >= 0 && index < static_cast<double>(rows) && index == std::floor(index)) return;
      throw error(Code::data, "{} has the number {} in sample {}, but {} looks up 0 to {}", file, index,
                  sample, label, rows - 1)
          .at(where);
    });
  }
}

Graph Objective::build(const std::vector<Lane>& lanes, Mode mode) const {
  if (privacy && mode == Mode::training) return build_private(*this, lanes);
  Builder builder(lanes);
  std::vector<Seed> seeds;
  std::map<std::string, Value> metrics;
  std::map<std::string, Value> averages;
  const auto add_metric = [&](const std::string& name, const Value& value) {
    const Value total = ops::accumulate(value);
    metrics[name] = metrics[name] ? metrics[name] + total : total;
  };
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    builder.cursor() = {.lane = lane};
    Lowering lowering =
        lower(builder, mode, averages, mode == Mode::training ? precision : Precision::float32);
    for (const Loss& loss : losses) {
      if (loss.is_probe && mode == Mode::training) continue;
      const LossInputs inputs = loss_inputs(*this, builder, lowering, loss, mode);
      const Value sum = mode == Mode::training ? training_sum(*this, loss, inputs) : loss_sum(loss, inputs);
      add_metric(loss.name, sum);
      if (mode == Mode::training) seeds.push_back({sum, builder.input(scale_input(loss), {})});
      if (mode == Mode::training) continue;
      for (const auto& [what, value] : score_sums(loss, inputs)) add_metric(score_name(loss, what), value);
      if (loss.lists_answers)
        builder.output(OutputKind::result, score_name(loss, "answers"), answers(loss, inputs));
    }
  }
  for (const auto& [name, value] : metrics) builder.output(OutputKind::metric, name, value);
  if (mode == Mode::training) add_averages(*this, averages, builder);
  differentiate(builder, seeds);
  return finish(*this, builder);
}

Graph Objective::build_outputs(const std::vector<Lane>& lanes) const {
  Builder builder(lanes);
  std::map<std::string, Value> averages;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    builder.cursor() = {.lane = lane};
    Lowering lowering = lower(builder, Mode::evaluation, averages);
    for (const std::string& name : parts.at(0).model.outputs)
      builder.output(OutputKind::result, name, lowering.value(parts[0].prefix + name));
  }
  return finish(*this, builder);
}

Graph Objective::build_tap(int64_t samples, const Names& tensors) const {
  Builder builder({{samples, 1}});
  std::map<std::string, Value> averages;
  Lowering lowering = lower(builder, Mode::evaluation, averages, Precision::float32, tensors);
  Names names;
  Values sources;
  for (const std::string& name : tensors) {
    const Value value = lowering.value(name);
    if (value.dtype() != DType::f32 || value.rank() == 0 || value.dim(0) != samples ||
        value.info().lane == kOncePerStep)
      continue;
    builder.output(OutputKind::result, name, value);
    names.push_back(name);
    sources.push_back(source_of(value));
  }
  std::vector<Seed> seeds;
  for (const Loss& loss : losses) {
    if (loss.is_probe) continue;
    const Value sum = loss_sum(loss, loss_inputs(*this, builder, lowering, loss, Mode::training));
    seeds.push_back({sum, builder.input(scale_input(loss), {})});
  }
  const Values errors = differentiate(builder, seeds, sources);
  for (size_t i = 0; i < errors.size(); ++i) {
    if (errors[i])
      builder.output(OutputKind::result, error_name(names[i]),
                     laid_out_like(lowering.value(names[i]), errors[i]));
  }
  return finish(*this, builder);
}

Graph Objective::build_targets(const std::vector<Lane>& lanes) const {
  Builder builder(lanes);
  std::map<std::string, Value> averages;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    builder.cursor() = {.lane = lane};
    Lowering lowering = lower(builder, Mode::evaluation, averages, precision);
    for (const Loss& loss : losses) {
      const Values targets =
          loss.is_cached ? live_targets(*this, builder, lowering, loss, Mode::evaluation) : Values{};
      for (size_t i = 0; i < targets.size(); ++i)
        builder.output(OutputKind::result, cached_input(loss, i), targets[i]);
    }
  }
  return finish(*this, builder);
}

}  // namespace baton
