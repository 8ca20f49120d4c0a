#include "baton/engine/autodiff/sample_norms.h"

#include <algorithm>
#include <set>

#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/primitives/window.h"

namespace baton {
namespace {

/// For a tensor whose first axis is the samples. Gives [samples].
Value sample_products(const Value& a, const Value& b, int64_t samples) {
  const Shape rows = {samples, a.elements() / samples};
  const Value left = ops::reshape(a, rows);
  return ops::reshape(ops::sum(left * ops::reshape(b, rows), {1}), {samples});
}

/// [..., steps, steps]: the products of each two rows.
Value gram_of(const Value& rows) { return ops::matmul(rows, ops::swap_last(rows)); }

/// Whether the two factors' matrices of products cost less than a sample's gradient itself.
bool are_grams_cheaper(int64_t rows, int64_t left_width, int64_t right_width) {
  return rows * (left_width + right_width) < left_width * right_width;
}

/// Each tap of a convolution's windows, as [samples, positions, groups, taps * channels of a group].
Value unfolded_windows(const Value& x, const Window& window, int64_t groups) {
  const size_t rank = window.kernel.size();
  Shape padded = x.shape();
  Ints before(rank + 2, 0);
  Ints steps(rank + 2, 1);
  for (size_t axis = 0; axis < rank; ++axis) {
    before[axis + 1] = window.pads_begin[axis];
    padded[axis + 1] += window.pads_begin[axis] + window.pads_end[axis];
    steps[axis + 1] = window.strides[axis];
  }
  const Value whole = ops::unslice(x, before, Ints(rank + 2, 1), padded);
  const Ints tap_strides = strides_of(window.kernel);
  Values taps;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    Ints starts(rank + 2, 0);
    for (size_t axis = 0; axis < rank; ++axis)
      starts[axis + 1] = tap / tap_strides[axis] % window.kernel[axis] * window.dilations[axis];
    taps.push_back(
        ops::reshape(ops::slice(whole, starts, steps, window.output_shape(window.channels)),
                     {window.samples, window.output_positions(), groups, window.channels / groups}));
  }
  return ops::concat(taps, 3);
}

bool has_distinct_constants(const TensorInfo& indices) {
  if (indices.role != Role::constant) return false;
  const std::span<const int64_t> values = indices.value.values<int64_t>();
  const std::set<int64_t> distinct(values.begin(), values.end());
  return distinct.size() == values.size() && (distinct.empty() || *distinct.begin() >= 0);
}

class NormBuilder {
 public:
  NormBuilder(const WeightUse& use, const SampleAxes& axes, const RefuseNode& refuse)
      : use_(use),
        node_(*use.node),
        axes_(axes),
        refuse_(refuse),
        graph_(use.gradient.builder().graph()),
        samples_(graph_.lanes.at(node_.lane).samples) {}

  SampleNorms build() {
    if (!axes_.is_by_sample(node_.outputs[0])) throw unknown();
    SampleNorms norms = of_weight();
    double scale = 1;
    norms.parameter = find_parameter(scale);
    if (scale != 1) norms.squared = norms.squared * (scale * scale);
    return norms;
  }

 private:
  Error unknown() const {
    return refuse_(node_, fmt::format("uses a trained weight in a way whose gradient for each sample is not "
                                      "known, in its {}",
                                      node_.primitive->name))
        .hint(
            "dense, convolution, embedding, attention and normalisation layers can train; freeze the others");
  }

  SampleNorms of_weight() {
    const std::string_view name = node_.primitive->name;
    const Backward& call = use_.call;
    if (name == "MatMul" && use_.weight().rank() == 2) return of_product();
    if (name == "Conv" && use_.input == 1) return of_convolution();
    if (name == "Gather" && use_.input == 0 && node_.attributes.integer("axis") == 0) return of_embedding();
    if (name == "LayerNorm" && use_.input == 1) {
      const Value ones = ops::expand(ops::scalar(call.gradient, 1), use_.weight().shape());
      return of_spread(call.gradient * ones.builder().add(name, {call.in[0], ones}, node_.attributes)[0]);
    }
    if ((name == "LayerNorm" || name == "Conv") && use_.input == 2) return of_spread(call.gradient);
    const bool is_spread = is_elementwise(*node_.primitive) && use_.gradient.shape() == call.gradient.shape();
    if (is_spread || name == "Concat" || name == "MatMul") return of_spread(use_.gradient);
    throw unknown();
  }

  /// [samples, rows of each, width], from a tensor whose last `width` values always belong to one sample.
  Value rows_by_sample(const Value& x, int64_t stride, int64_t width) const {
    if (stride % width != 0) throw unknown();
    const int64_t outer = x.elements() / (stride * samples_);
    const Value sorted = outer == 1 ? x : ops::move_axis(ops::reshape(x, {outer, samples_, stride}), 1, 0);
    return ops::reshape(sorted, {samples_, outer * stride / width, width});
  }

  /// The node's own rule gives the weighted gradient, from the output's gradient times the factors.
  SampleNorms without_gradients(const Value& squared) const {
    const int64_t stride = axes_.stride(node_.outputs[0]);
    return {.squared = squared, .weighted_gradient = [&use = use_, stride](const Value& factors) {
              Backward call = use.call;
              const Value& whole = use.call.gradient;
              const Shape runs = {whole.elements() / (stride * factors.dim(0)), factors.dim(0), stride};
              call.gradient =
                  ops::reshape(ops::reshape(whole, runs) * ops::along(factors, 1, 3), whole.shape());
              return use.node->primitive->gradient(call).at(use.input);
            }};
  }

  /// `gradients` has the samples first.
  SampleNorms with_gradients(const Value& gradients) const {
    const Value rows = ops::reshape(gradients, {samples_, gradients.elements() / samples_});
    return {.squared = sample_products(rows, rows, samples_),
            .weighted_gradient = [rows, shape = use_.weight().shape()](const Value& factors) {
              return ops::reshape(ops::matmul(ops::reshape(factors, {1, factors.dim(0)}), rows), shape);
            }};
  }

  /// Each sample's gradient is leftᵀ right, where both are [samples, ..., rows, width].
  SampleNorms of_outer_products(const Value& left, const Value& right) const {
    const int64_t rows = left.dim(-2);
    if (rows == 1 && left.elements() == samples_ * left.dim(-1))
      return without_gradients(sample_products(left, left, samples_) *
                               sample_products(right, right, samples_));
    if (are_grams_cheaper(rows, left.dim(-1), right.dim(-1)))
      return without_gradients(sample_products(gram_of(left), gram_of(right), samples_));
    return with_gradients(ops::matmul(ops::swap_last(left), right));
  }

  SampleNorms of_product() const {
    const bool is_on_right = use_.input == 1;
    const Value& data = use_.call.in[1 - use_.input];
    const Value& errors = use_.call.gradient;
    const bool turns_data = node_.attributes.flag(is_on_right ? "transpose_a" : "transpose_b") == is_on_right;
    // The samples lie along the output's rows if the weight is on the right, and else along its columns.
    const int64_t stride = axes_.stride(node_.outputs[0]);
    const int64_t whole_rows = is_on_right ? stride / errors.dim(1) : stride;
    const int64_t rows = samples_ == 1 ? errors.dim(is_on_right ? 0 : 1) : whole_rows;
    const auto sorted = [&](const Value& x, bool turns) {
      const Value by_rows = turns ? ops::swap_last(x) : x;
      return rows_by_sample(by_rows, rows * by_rows.dim(1), by_rows.dim(1));
    };
    const Value inputs = sorted(data, turns_data);
    const Value outputs = sorted(errors, !is_on_right);
    const bool has_inputs_first =
        node_.attributes.flag(is_on_right ? "transpose_b" : "transpose_a") != is_on_right;
    return has_inputs_first ? of_outer_products(inputs, outputs) : of_outer_products(outputs, inputs);
  }

  SampleNorms of_convolution() const {
    const Value& x = use_.call.in[0];
    const Window window(x.shape(), node_.attributes);
    const int64_t groups = node_.attributes.integer("groups");
    // Gives [samples, images of each, positions..., channels].
    const auto by_sample = [&](const Value& all, TensorId id) {
      const int64_t images = samples_ == 1 ? window.samples : axes_.place(id, node_).inner;
      const int64_t width = all.elements() / window.samples;
      Shape shape = all.shape();
      shape[0] /= samples_;
      shape.insert(shape.begin(), samples_);
      return ops::reshape(rows_by_sample(all, images * width, width), shape);
    };
    const Value errors = by_sample(use_.call.gradient, node_.outputs[0]);
    const int64_t rows = errors.dim(1) * window.output_positions();
    if (!are_grams_cheaper(rows, errors.dim(-1) / groups, window.taps() * window.channels / groups))
      return with_gradients(
          x.builder().add("ConvWeightGradOfEach", {errors, by_sample(x, x.id())}, node_.attributes)[0]);

    const auto by_group = [&](const Value& all) {
      const int64_t width = all.elements() / (samples_ * rows * groups);
      return ops::move_axis(ops::reshape(all, {samples_, rows, groups, width}), 2, 1);
    };
    return of_outer_products(by_group(errors),
                             by_group(by_sample(unfolded_windows(x, window, groups), x.id())));
  }

  // Two places of a sample add up only where they look up the same row.
  SampleNorms of_embedding() const {
    const Value& table = use_.weight();
    const Value& given = use_.call.in[1];
    const int64_t stride = axes_.stride(given.id());
    const int64_t width = table.elements() / table.dim(0);
    const Value wrapped = given + static_cast<double>(table.dim(0));
    const Value indices =
        rows_by_sample(ops::where(ops::less(given, ops::scalar(given, 0)), wrapped, given), stride, 1);
    const Value are_same = ops::equal(indices, ops::reshape(indices, {samples_, 1, indices.dim(1)}));
    const Value errors = rows_by_sample(use_.call.gradient, stride * width, width);
    return without_gradients(sample_products(ops::cast(are_same, DType::f32), gram_of(errors), samples_));
  }

  /// For a weight that is broadcast to `spread`, which has the samples on the same axis as the output.
  SampleNorms of_spread(const Value& spread) {
    const Shape& own = use_.weight().shape();
    if (samples_ == 1) return with_gradients(ops::sum_to(spread, own));
    const auto [axis, inner] = axes_.place(node_.outputs[0], node_);
    Shape padded = own;
    padded.insert(padded.begin(), spread.rank() - own.size(), 1);
    Shape split = spread.shape();
    split[axis] /= samples_ * inner;
    split.insert(split.begin() + axis + 1, {samples_, inner});
    Ints summed;
    for (int64_t other = 0; other < spread.rank(); ++other) {
      if (padded[other] == 1) summed.push_back(other < axis ? other : other + 2);
    }
    if (padded[axis] == 1) summed.push_back(axis);
    const Value gradients = ops::move_axis(ops::sum(ops::reshape(spread, split), summed), axis + 1, 0);
    if (padded[axis] == 1) return with_gradients(gradients);

    // Each sample has a copy of its own, as of a vision transformer's class token.
    const Node* copying = use_.weight().made_by("Expand");
    if (copying == nullptr || padded[axis] != samples_) throw unknown();
    Shape single = graph_.type(copying->inputs[0]).shape;
    single.insert(single.begin(), padded.size() - single.size(), 1);
    padded[axis] = 1;
    if (single != padded) throw unknown();
    copied_ = copying->inputs[0];
    return without_gradients(sample_products(gradients, gradients, samples_));
  }

  /// Goes back through whatever leaves a gradient's norm as it is, or multiplies it by `scale`.
  TensorId find_parameter(double& scale) const {
    TensorId id = copied_.value_or(use_.weight().id());
    while (graph_.tensors[id].role != Role::parameter) {
      if (graph_.tensors[id].producer < 0) throw unknown();
      const Node& step = graph_.nodes[graph_.tensors[id].producer];
      const std::string_view name = step.primitive->name;
      const auto is_constant = [&](TensorId input) { return graph_.tensors[input].role == Role::constant; };
      const bool is_swapped = (name == "Add" || name == "Mul") && is_constant(step.inputs[0]);
      const TensorId source = step.inputs[is_swapped ? 1 : 0];
      const TensorInfo& other = graph_.tensors[is_swapped ? step.inputs[0] : step.inputs.back()];
      const bool has_constant = other.role == Role::constant && graph_.type(source) == graph_.type(id);
      if (name == "Mul" && has_constant && other.type.elements() == 1) {
        scale *= other.value.at(0);
      } else if (name != "Reshape" && name != "Transpose" && name != "Slice" &&
                 !(name == "Add" && has_constant) && !(name == "Gather" && has_distinct_constants(other))) {
        throw unknown();
      }
      id = source;
    }
    return id;
  }

  const WeightUse& use_;
  const Node& node_;
  const SampleAxes& axes_;
  const RefuseNode& refuse_;
  const Graph& graph_;
  int64_t samples_;
  /// What the weight is a copy of for each sample, if it is one.
  std::optional<TensorId> copied_;
};

}  // namespace

SampleNorms sample_norms(const WeightUse& use, const SampleAxes& axes, const RefuseNode& refuse) {
  return NormBuilder(use, axes, refuse).build();
}

}  // namespace baton
