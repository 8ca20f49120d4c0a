// An export without dynamic shapes has its example's batch size in its constants. This lowers the model at
// that size and at another side by side, and searches for rewrites under which every tensor either keeps its
// shape or grows with the batch.
#include <algorithm>
#include <cmath>

#include "baton/engine/base/random.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/runtime/module.h"

namespace baton {
namespace {

using Examples = std::map<std::string, TensorType>;
/// What takes one operation's place.
using Rewrite = std::vector<Operation>;

std::optional<int64_t> fixed_batch(const DeclaredInput& input) {
  return input.shape && !input.shape->empty() && input.shape->front() > 0
             ? std::optional(input.shape->front())
             : std::nullopt;
}

TensorType with_batch(TensorType type, int64_t batch) {
  type.shape.at(0) = batch;
  return type;
}

/// Samples `first` and on of one endless series. Integers are from 0 to `most`.
TensorMap random_inputs(const Model& model, const Examples& examples, int64_t first, int64_t count,
                        int most) {
  TensorMap inputs;
  for (const std::string& name : model.inputs) {
    const Tensor values({DType::f32, with_batch(examples.at(name), count).shape});
    const DType dtype = model.declared.at(name).dtype;
    const RandomStream stream(0, name);
    uint64_t index = first * (values.elements() / count);
    for (float& value : values.values<float>())
      value = static_cast<float>(dtype == DType::f32 ? stream.uniform(index++)
                                                     : std::floor((stream.uniform(index++) * most) + 0.6));
    inputs[name] = values.cast(dtype);
  }
  return inputs;
}

/// Whether the first elements of the longer tensor are those of the shorter.
bool starts_alike(const Tensor& a, const Tensor& b) {
  double largest = 0;
  double miss = 0;
  for (int64_t i = 0, count = std::min(a.elements(), b.elements()); i < count; ++i) {
    if (!std::isfinite(a.at(i))) continue;
    largest = std::max(largest, std::abs(a.at(i)));
    miss = std::max(miss, std::isnan(b.at(i)) ? INFINITY : std::abs(a.at(i) - b.at(i)));
  }
  return miss <= 1e-4 * largest;
}

class Search {
 public:
  Search(const Model& original, const Examples& examples, int64_t batch)
      : original_(original),
        examples_(examples),
        batch_(batch),
        model_(original),
        before_(builders_[0], original_, Mode::evaluation),
        after_(builders_[1], model_, Mode::evaluation) {
    for (const std::string& name : model_.inputs) {
      if (auto& shape = model_.declared.at(name).shape; shape && !shape->empty()) shape->front() = -1;
      before_.bind(name, builders_[0].input(name, with_batch(examples.at(name), batch_)));
      after_.bind(name, builders_[1].input(name, with_batch(examples.at(name), other_batch())));
    }
    before_.run();
  }

  /// Depth first. A wrong choice usually fails within a few operations.
  Model run() {
    constexpr int kMostComparisons = 3;
    const std::vector<Operation>& operations = original_.operations;
    int64_t budget = 1000 + (10 * std::ssize(operations));
    size_t furthest = 0;
    for (int comparisons = 0; comparisons < kMostComparisons && budget > 0;) {
      if (path_.size() < operations.size()) {
        furthest = std::max(furthest, path_.size());
        path_.push_back({rewrites(operations[path_.size()])});
      } else {
        if (Model result = assemble(); computes_the_same(result)) return result;
        ++comparisons;
      }
      while (!path_.empty() && !advance(budget)) path_.pop_back();
      if (path_.empty()) break;
    }
    throw error(Code::unsupported,
                "the model is fixed to batches of {}, and cannot be rewritten for others up to {}", batch_,
                operations[furthest].label)
        .at(operations[furthest].where)
        .hint(
            "add input_names=['input'], dynamic_axes={'input': {0: 'batch'}} to its export, with an entry "
            "for each input; or with the newer exporter dynamic_shapes=({0: 'batch'},)");
  }

 private:
  struct Choice {
    std::vector<Rewrite> rewrites;
    size_t tried = 0;
  };

  int64_t other_batch() const { return batch_ + 2; }

  bool advance(int64_t& budget) {
    Choice& choice = path_.back();
    while (choice.tried < choice.rewrites.size()) {
      --budget;
      if (fits(choice.rewrites[choice.tried++])) return true;
    }
    return false;
  }

  bool fits(const Rewrite& rewrite) {
    try {
      for (const Operation& operation : rewrite) after_.lower(operation);
    } catch (const Error&) {
      return false;
    }
    const auto follows = [&](int64_t old_size, int64_t size) {
      return size == old_size || size * batch_ == old_size * other_batch();
    };
    return std::ranges::all_of(rewrite.back().outputs, [&](const std::string& name) {
      return name.empty() ||
             std::ranges::equal(before_.value(name).shape(), after_.value(name).shape(), follows);
    });
  }

  /// The first axis of a tensor that grows with the batch, or -1.
  int64_t batch_axis(const std::string& name) {
    if (name.empty()) return -1;
    const Shape& shape = before_.value(name).shape();
    const auto differs = std::ranges::mismatch(shape, after_.value(name).shape()).in1;
    return differs == shape.end() ? -1 : differs - shape.begin();
  }

  /// Whether an operand that gives sizes stays the same, though the first input grows.
  bool ignores_the_batch(const Operation& operation, size_t input) {
    if (input >= operation.inputs.size() || operation.inputs[input].empty() ||
        batch_axis(operation.inputs[0]) < 0)
      return false;
    const Tensor& sizes = before_.value(operation.inputs[input]).info().value;
    return sizes.defined() && sizes.elements() > 0 &&
           std::ranges::equal(sizes.bytes(), after_.value(operation.inputs[input]).info().value.bytes());
  }

  std::string integers(const Operation& owner, const Ints& values) {
    return model_.add_constant(owner.outputs[0] + "/sizes", Tensor::integers({std::ssize(values)}, values));
  }

  std::vector<Rewrite> rewrites(const Operation& operation) {
    if (operation.type == "Reshape" && ignores_the_batch(operation, 1)) return reshapes(operation);
    if (picks_by_sample(operation)) return {count_samples(operation), {operation}};
    Operation changed = operation;
    if (operation.type == "Expand" && ignores_the_batch(operation, 1)) {
      Shape sizes = before_.value(operation.outputs[0]).shape();
      sizes[std::ssize(sizes) - before_.value(operation.inputs[0]).rank() + batch_axis(operation.inputs[0])] =
          1;
      changed.inputs[1] = integers(operation, sizes);
    } else if (operation.type == "Resize" && ignores_the_batch(operation, 3) &&
               !operation.attributes.has("axes")) {
      const Shape& sizes = before_.value(operation.outputs[0]).shape();
      const std::string batch = operation.outputs[0] + "/batch";
      changed.inputs[3] = operation.outputs[0] + "/all_sizes";
      return {{helper(operation, "Shape", {operation.inputs[0]}, batch, {{"end", int64_t{1}}}),
               helper(operation, "Concat", {batch, integers(operation, {sizes.begin() + 1, sizes.end()})},
                      changed.inputs[3], {{"axis", int64_t{0}}}),
               changed}};
    }
    return fits({changed}) ? std::vector<Rewrite>{{changed}} : repeat_operands(changed);
  }

  /// One for each axis of the result that could hold the batch, the likeliest first.
  std::vector<Rewrite> reshapes(const Operation& operation) {
    const std::span<const int64_t> input = before_.value(operation.inputs[0]).shape();
    const Shape& target = before_.value(operation.outputs[0]).shape();
    const Tensor& stated = before_.value(operation.inputs[1]).info().value;
    const int64_t source = batch_axis(operation.inputs[0]);
    const int64_t outer = element_count(input.first(source));
    std::multimap<int, Rewrite> ranked;
    for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
      const int64_t before = element_count(std::span(target).first(axis));
      if (target[axis] % batch_ != 0 || before > outer * input[source] / batch_ ||
          before * target[axis] / batch_ < outer)
        continue;
      Operation changed = operation;
      if (stated.at(axis) != -1 && (stated.at(axis) != 0 || axis != source)) {
        Shape sizes = target;
        sizes[axis] = -1;
        changed.inputs[1] = integers(operation, sizes);
        changed.attributes.erase("allowzero");
      }
      ranked.emplace((target[axis] == batch_ ? 0 : 2) + (before == outer ? 0 : 1), Rewrite{changed});
    }
    std::vector<Rewrite> all;
    for (auto& entry : ranked) all.push_back(std::move(entry.second));
    return all;
  }

  /// Whether it indexes the batch axis by constants that have one slice for each sample, as `mask[arange(n),
  /// i]` does.
  bool picks_by_sample(const Operation& operation) {
    if (operation.type != "Gather" && operation.type != "GatherND") return false;
    const Value indices = before_.value(operation.inputs[1]);
    return batch_axis(operation.inputs[0]) == 0 && batch_axis(operation.inputs[1]) < 0 &&
           indices.rank() > (operation.type == "Gather" ? 0 : 1) && indices.dim(0) == batch_ &&
           operation.attributes.integer("axis", 0) == 0 && operation.attributes.integer("batch_dims", 0) == 0;
  }

  /// Each sample's indices become the first sample's, moved on by its place in the batch.
  Rewrite count_samples(const Operation& operation) {
    const Value indices = before_.value(operation.inputs[1]);
    Ints step(operation.type == "Gather" ? 1 : indices.dim(-1), 0);
    step.at(0) = before_.value(operation.inputs[0]).dim(0) / batch_;
    Shape column(indices.rank(), 1);
    column[0] = -1;
    Rewrite rewrite;
    const auto add = [&](const std::string& type, Names inputs, Attributes attributes = {}) {
      rewrite.push_back(helper(operation, type, std::move(inputs),
                               fmt::format("{}/{}", operation.outputs[0], type), std::move(attributes)));
      return rewrite.back().outputs[0];
    };
    const auto scalar = [&](int64_t value) {
      return model_.add_constant(operation.outputs[0] + "/number", Tensor::integers({}, {value}));
    };
    const std::string batch = add("Squeeze", {add("Shape", {model_.inputs[0]}, {{"end", int64_t{1}}})});
    const std::string places =
        add("Reshape", {add("Range", {scalar(0), batch, scalar(1)}), integers(operation, column)});
    Operation changed = operation;
    changed.inputs[1] = add("Add", {add("Gather", {operation.inputs[1], integers(operation, {0})}),
                                    add("Mul", {places, integers(operation, step)})});
    rewrite.push_back(changed);
    return rewrite;
  }

  /// Operands such as a class token or an initial state have one slice for each sample, all alike. This
  /// repeats their first.
  std::vector<Rewrite> repeat_operands(const Operation& operation) {
    constexpr int64_t kAxesToTry = 3;
    std::vector<Rewrite> all;
    for (int64_t axis = 0; axis < kAxesToTry; ++axis) {
      const std::string stem = operation.outputs[0] + "/repeat";
      Rewrite rewrite = {
          helper(operation, "Shape", {model_.inputs[0]}, stem + "/batch", {{"end", int64_t{1}}}),
          helper(operation, "ConstantOfShape", {stem + "/batch"}, stem,
                 {{"value", Tensor::integers({1}, {0})}})};
      Operation changed = operation;
      const bool recurrent = operation.type == "LSTM" || operation.type == "GRU" || operation.type == "RNN";
      for (size_t input = recurrent ? 4 : 0; input < changed.inputs.size(); ++input) {
        std::string& name = changed.inputs[input];
        if (name.empty() || batch_axis(name) >= 0 || before_.value(name).rank() <= axis ||
            before_.value(name).dim(axis) != batch_)
          continue;
        if (may_count_samples(before_.value(name), axis)) continue;
        rewrite.push_back(
            helper(operation, "Gather", {name, stem}, fmt::format("{}{}", stem, input), {{"axis", axis}}));
        name = rewrite.back().outputs[0];
      }
      rewrite.push_back(changed);
      if (changed.inputs != operation.inputs) all.push_back(std::move(rewrite));
    }
    return all;
  }

  /// Integers with a slice for each sample may be the samples' own numbers, unless the slices are seen to be
  /// equal.
  bool may_count_samples(const Value& operand, int64_t axis) const {
    if (operand.dtype() != DType::i64) return false;
    const Tensor& values = operand.info().value;
    if (batch_ == 1 || !values.defined()) return true;
    const int64_t stride = strides_of(values.shape())[axis];
    for (int64_t i = 0; i < values.elements(); ++i) {
      if (values.at(i) != values.at(i - (i / stride % batch_ * stride))) return true;
    }
    return false;
  }

  static Operation helper(const Operation& owner, const std::string& type, Names inputs,
                          const std::string& output, Attributes attributes) {
    return {type, std::move(inputs), {output}, std::move(attributes), owner.label, owner.where, output};
  }

  Model assemble() const {
    Model result = model_;
    result.operations.clear();
    std::vector<int> ends = {0};
    for (const Choice& choice : path_) {
      std::ranges::copy(choice.rewrites[choice.tried - 1], std::back_inserter(result.operations));
      ends.push_back(static_cast<int>(result.operations.size()));
    }
    for (Layer& layer : result.layers) layer.end = ends.at(layer.end);
    result.drop_unread_weights();
    return result;
  }

  bool computes_the_same(Model& result) {
    const bool untouched = std::ranges::equal(result.operations, original_.operations, {}, &Operation::inputs,
                                              &Operation::inputs);
    if (batch_axis(result.outputs[0]) != 0) return false;
    const auto picks = [&](const Operation& operation) {
      return (operation.type.starts_with("Gather") || operation.type.starts_with("Scatter")) &&
             batch_axis(operation.inputs[0]) >= 0 && batch_axis(operation.inputs[1]) >= 0;
    };
    if (untouched && std::ranges::none_of(original_.operations, picks)) return true;
    // The rewrites hold the examples' other sizes.
    for (const std::string& name : result.inputs) {
      DeclaredInput& declared = result.declared.at(name);
      declared.shape = with_batch(examples_.at(name), -1).shape;
      declared.axis_names.resize(declared.shape->size());
    }
    // Behind one more sample, so that a rewrite that gives all samples something of the first is noticed.
    const int64_t shared = std::min<int64_t>(batch_, 2);
    while (expected_.empty()) {
      try {
        expected_ = Module(original_).forward(random_inputs(original_, examples_, 1, batch_, most_),
                                              Mode::evaluation);
      } catch (const Error&) {
        // Some input is an index into something small.
        most_ /= 2;
        if (most_ == 0) throw;
      }
    }
    const TensorMap got =
        Module(result).forward(random_inputs(result, examples_, 0, 1 + shared, most_), Mode::evaluation);
    return std::ranges::all_of(result.outputs, [&](const std::string& name) {
      if (batch_axis(name) != 0) return true;
      const int64_t rows = got.at(name).shape()[0] / (1 + shared);
      return starts_alike(expected_.at(name), got.at(name).rows(rows, rows * shared));
    });
  }

  const Model& original_;
  const Examples& examples_;
  int64_t batch_;
  /// The original, with a free batch size and the constants that rewrites need.
  Model model_;
  std::array<Builder, 2> builders_{Builder(), Builder()};
  Lowering before_;
  Lowering after_;
  std::vector<Choice> path_;
  TensorMap expected_;
  int most_ = 16;
};

/// A Squeeze without axes would also remove a batch of one sample.
void pin_squeezes(Model& model, const Examples& examples) {
  const auto is_open = [](const Operation& operation) {
    return operation.type == "Squeeze" && (operation.inputs.size() == 1 || operation.inputs.at(1).empty());
  };
  if (std::ranges::none_of(model.operations, is_open)) return;
  Builder builder;
  Lowering lowering(builder, model, Mode::evaluation);
  for (const std::string& name : model.inputs)
    lowering.bind(name, builder.input(name, with_batch(examples.at(name), 2)));
  lowering.run();
  for (Operation& operation : model.operations) {
    if (!is_open(operation)) continue;
    const Value x = lowering.value(operation.inputs[0]);
    Ints axes;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis) == 1) axes.push_back(axis);
    }
    operation.inputs.resize(1);
    if (axes.empty()) operation.type = "Identity";
    if (!axes.empty())
      operation.inputs.push_back(
          model.add_constant(operation.outputs[0] + "/axes", Tensor::integers({std::ssize(axes)}, axes)));
  }
}

}  // namespace

bool has_fixed_batch(const Model& model) {
  return std::ranges::any_of(model.declared,
                             [](const auto& entry) { return fixed_batch(entry.second).has_value(); });
}

void free_batch_size(Model& model, const Examples& examples) {
  std::set<int64_t> sizes;
  for (const auto& [name, declared] : model.declared) {
    if (examples.at(name).shape.empty())
      throw error(Code::shape, "the input '{}' takes {}, but gets a scalar", name, declared.text());
    if (const auto size = fixed_batch(declared)) sizes.insert(*size);
  }

  if (sizes.size() > 1)
    throw error(Code::shape,
                "each input must have the batch as its first axis, but the model fixes those to {}",
                to_string(Ints(sizes.begin(), sizes.end())));
  if (!sizes.empty()) model = Search(model, examples, *sizes.begin()).run();
  pin_squeezes(model, examples);
}

}  // namespace baton
