#include "baton/engine/model/patterns.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

bool is_same(const Value& a, const Value& b) { return a && b && a.id() == b.id(); }

/// The node's input, or an empty value if `x` is empty or made in another way.
Value operand(const Value& x, std::string_view primitive, size_t index = 0) {
  const Node* node = x ? x.made_by(primitive) : nullptr;
  return node == nullptr ? Value() : Value(x.builder(), node->inputs.at(index));
}

/// The two operands of an Add or a Mul in both orders, or nothing.
std::vector<std::pair<Value, Value>> either_way(const Value& x, std::string_view primitive) {
  const Value a = operand(x, primitive, 0);
  const Value b = operand(x, primitive, 1);
  if (!a) return {};
  return {{a, b}, {b, a}};
}

std::optional<double> number_in(const Value& x) {
  if (!x || x.info().role != Role::constant || x.elements() != 1) return std::nullopt;
  return x.info().value.at(0);
}

/// Constants are written as float32, and some with fewer digits.
bool is_near(std::optional<double> value, double wanted) {
  return value && std::abs(*value - wanted) <= 1e-6 * wanted;
}

/// A value as a constant factor times the rest.
struct Scaled {
  explicit Scaled(const Value& x) : rest(x) {
    for (bool is_found = true; is_found;) {
      is_found = false;
      for (const auto& [other, constant] : either_way(rest, "Mul"))
        is_found = is_found || take(other, number_in(constant));
      if (const auto divisor = number_in(operand(rest, "Div", 1)); !is_found && divisor)
        is_found = take(operand(rest, "Div"), 1 / *divisor);
    }
  }

  bool take(const Value& other, std::optional<double> number) {
    if (!number || other.shape() != rest.shape()) return false;
    rest = other;
    factor *= *number;
    return true;
  }
  bool is(const Value& x, double times) const { return is_same(rest, x) && is_near(factor, times); }

  Value rest;
  double factor = 1;
};

/// The y of y + constant.
Value before_adding(const Value& x, double constant) {
  for (const auto& [rest, added] : either_way(x, "Add")) {
    if (is_near(number_in(added), constant)) return rest;
  }
  return {};
}

bool is_cube_of(const Value& cube, const Value& x) {
  return std::ranges::any_of(either_way(cube, "Mul"), [&](const auto& pair) {
    return is_same(pair.second, x) && is_same(operand(pair.first, "Mul", 0), x) &&
           is_same(operand(pair.first, "Mul", 1), x);
  });
}

/// The activation function that multiplies `x` by `factor * gate`. Empty if there is none.
std::string_view activation_with(const Value& x, const Value& gate, double factor) {
  if (is_near(factor, 1) && is_same(operand(gate, "Sigmoid"), x)) return "Silu";
  if (const Node* clip = gate.made_by("Clip"); clip != nullptr && is_near(factor, 1) &&
                                               clip->attributes.real("low") == 0 &&
                                               clip->attributes.real("high") == 1) {
    if (Scaled(before_adding(operand(gate, "Clip"), 0.5)).is(x, 1.0 / 6)) return "HardSwish";
  }
  if (!is_near(factor, 0.5)) return {};
  const Value curve = before_adding(gate, 1);
  if (Scaled(operand(curve, "Erf")).is(x, std::numbers::sqrt2 / 2)) return "Gelu";
  const Scaled inner(operand(curve, "Tanh"));
  for (const auto& [linear, cubic] : either_way(inner.rest, "Add")) {
    const Scaled cube(cubic);
    if (is_near(inner.factor, std::numbers::sqrt2 * std::numbers::inv_sqrtpi) && is_same(linear, x) &&
        is_near(cube.factor, 0.044715) && is_cube_of(cube.rest, x))
      return "GeluTanh";
  }
  return {};
}

Value find_activation(const Value& result) {
  const Scaled whole(result);
  for (const auto& [left, right] : either_way(whole.rest, "Mul")) {
    const Scaled x(left);
    const Scaled gate(right);
    const std::string_view name = activation_with(x.rest, gate.rest, whole.factor * x.factor * gate.factor);
    if (!name.empty()) return ops::map(name, {x.rest});
  }
  for (const auto& [gate, other] : either_way(result, "Mul")) {
    const Value x = operand(gate, "Silu");
    if (x && x.shape() == other.shape()) return ops::map("SwiGlu", {x, other});
  }
  return {};
}

/// The y of a mean of y over its last axis.
Value averaged(const Value& mean) {
  const Scaled sum(mean);
  const Value x = operand(sum.rest, "ReduceSum");
  const bool is_mean = x && sum.rest.dim(-1) == 1 && sum.rest.elements() * x.dim(-1) == x.elements() &&
                       is_near(sum.factor * static_cast<double>(x.dim(-1)), 1);
  return is_mean ? x : Value();
}

/// x / sqrt(mean(x * x) + epsilon) * scale, or the same with a reciprocal. If x is centred, it is a layer
/// normalisation, whose bias stays an Add.
Value find_normalization(const Value& result) {
  for (const auto& [normalized, scale] : either_way(result, "Mul")) {
    std::vector<std::pair<Value, Value>> quotients = {
        {operand(normalized, "Div", 0), operand(normalized, "Div", 1)}};
    for (const auto& [x, inverse] : either_way(normalized, "Mul")) {
      if (is_near(number_in(operand(inverse, "Div")), 1))
        quotients.emplace_back(x, operand(inverse, "Div", 1));
    }
    for (const auto& [x, root] : quotients) {
      for (const auto& [mean, epsilon] : either_way(operand(root, "Sqrt"), "Add")) {
        const Value squares = averaged(mean);
        if (!number_in(epsilon) || !is_same(operand(squares, "Mul", 0), x) ||
            !is_same(operand(squares, "Mul", 1), x) || x.shape() != result.shape() || scale.rank() == 0 ||
            scale.elements() != x.dim(-1) || scale.dim(-1) != x.dim(-1))
          continue;
        const bool centres = is_same(averaged(operand(x, "Sub", 1)), operand(x, "Sub", 0));
        return ops::layer_norm(centres ? operand(x, "Sub") : x, {scale},
                               static_cast<float>(*number_in(epsilon)), centres);
      }
    }
  }
  return {};
}

bool is_half_of(const Value& part, const Value& x, int64_t index) {
  if (!is_same(operand(part, "Slice"), x) || 2 * part.elements() != x.elements() ||
      2 * part.dim(-1) != x.dim(-1))
    return false;
  const Attributes& slice = part.made_by("Slice")->attributes;
  return slice.ints("starts").back() == index * part.dim(-1) &&
         std::ranges::count(slice.ints("steps"), 1) == x.rank();
}

/// x * cosines + concat(-second half, first half) * sines.
Value find_rotary(const Value& result) {
  for (const auto& [straight, across] : either_way(result, "Add")) {
    for (const auto& [turned, sines] : either_way(across, "Mul")) {
      const Node* join = turned.made_by("Concat");
      if (join == nullptr || join->inputs.size() != 2 ||
          join->attributes.integer("axis") + 1 != turned.rank())
        continue;
      for (const auto& [x, cosines] : either_way(straight, "Mul")) {
        const auto fits = [&](const Value& table) {
          return table.rank() > 0 && table.dim(-1) == result.dim(-1);
        };
        if (x.shape() == result.shape() && fits(cosines) && fits(sines) &&
            is_half_of(operand(operand(turned, "Concat", 0), "Neg"), x, 1) &&
            is_half_of(operand(turned, "Concat", 1), x, 0))
          return x.builder().add("Rotary", {x, cosines, sines})[0];
      }
    }
  }
  return {};
}

/// The x of Where(IsNaN(x), 0, x). Exporters put it after a softmax, and Softmax gives those zeros itself.
Value before_guard(const Value& guarded) {
  const Value x = operand(guarded, "Where", 2);
  const Value is_number = operand(operand(guarded, "Where", 0), "Equal");
  const bool is_guard = number_in(operand(guarded, "Where", 1)) == 0 &&
                        is_same(operand(is_number, "Equal", 0), x) &&
                        is_same(operand(is_number, "Equal", 1), x) &&
                        number_in(operand(operand(guarded, "Where", 0), "Equal", 1)) == 0;
  return is_guard ? x : guarded;
}

/// softmax(mask(scale * query * key + bias)) * value, with dropout or without.
class AttentionFinder {
 public:
  Value find(const Value& result) {
    const Node* mixing = result.made_by("MatMul");
    if (mixing == nullptr || mixing->attributes.flag("transpose_a") || result.rank() < 3 || result.rank() > 4)
      return {};
    Value shares = operand(result, "MatMul");
    if (const Node* dropout = shares.made_by("Dropout")) {
      attributes_ = dropout->attributes;
      shares = operand(shares, "Dropout");
    }
    const Value masked = operand(before_guard(shares), "Softmax");
    if (!masked || masked.elements() == 0) return {};
    const Value biased = without_mask(masked);
    const Value product = biased.shape() == masked.shape() ? without_bias(biased) : Value();
    if (!product || operand(product, "MatMul").elements() == 0) return {};

    // Each is [..., steps, size].
    const auto factor = [](const Value& of, size_t index, const char* flag, bool swaps) {
      const Value stored = operand(of, "MatMul", index);
      return of.made_by("MatMul")->attributes.flag(flag) == swaps ? stored : ops::swap_last(stored);
    };
    const Value query = unscaled(factor(product, 0, "transpose_a", false));
    Value key = unscaled(factor(product, 1, "transpose_b", true));
    Value value = factor(result, 1, "transpose_b", false);
    if (const Value keys = unshared(key), values = unshared(value); keys.dim(-3) == values.dim(-3)) {
      key = keys;
      value = values;
    }
    Values inputs = {query, key, value};
    if (bias_) inputs.push_back(bias_);
    if (mask_) inputs.push_back(mask_);
    // Without an axis for heads, each item of the batch is one head.
    for (Value& input : inputs) {
      if (result.rank() == 3 && input.rank() == 3)
        input = ops::reshape(input, {input.dim(0), 1, input.dim(1), input.dim(2)});
    }
    attributes_.set("scale", static_cast<float>(scale_));
    return ops::reshape(ops::attention(inputs, attributes_), result.shape());
  }

 private:
  Value without_mask(const Value& scores) {
    const Value condition = operand(scores, "Where");
    for (const size_t kept : {1, 2}) {
      const std::optional<double> fill = number_in(operand(scores, "Where", 3 - kept));
      if (!fill) continue;
      mask_ = kept == 1 ? condition : ops::equal(condition, ops::scalar(condition, 0));
      attributes_.set("fill", static_cast<float>(*fill));
      return operand(scores, "Where", kept);
    }
    return scores;
  }

  /// The product of query and key, or nothing. It takes up to two biases, as for causality and padding.
  Value without_bias(const Value& scores, int most = 2) {
    if (const Scaled scaled(scores); scaled.rest.made_by("MatMul") != nullptr) {
      scale_ = scaled.factor;
      return scaled.rest;
    }
    for (const auto& [rest, bias] : either_way(scores, "Add")) {
      const Value product =
          most > 0 && rest.shape() == scores.shape() ? without_bias(rest, most - 1) : Value();
      if (!product) continue;
      bias_ = bias_ ? bias_ + bias : bias;
      return product;
    }
    return {};
  }

  Value unscaled(const Value& x) {
    const ops::Transposed view = ops::as_transposed(x);
    const Scaled scaled(view.source);
    if (is_same(scaled.rest, view.source)) return x;
    scale_ *= scaled.factor;
    return view.order.empty() ? scaled.rest : ops::transpose(scaled.rest, view.order);
  }

  /// Undoes ops::share_heads(), or a broadcast of one head.
  static Value unshared(const Value& x) {
    if (x.rank() != 4) return x;
    if (const Value one = operand(x, "Expand"); one && one.shape() == Shape{x.dim(0), 1, x.dim(2), x.dim(3)})
      return one;
    const Value repeated = operand(x, "Reshape");
    const Value once = operand(repeated, "Expand");
    if (!once || once.rank() != 5 || repeated.rank() != 5) return x;
    const int64_t heads = repeated.dim(1);
    if (once.shape() != Shape{x.dim(0), heads, 1, x.dim(2), x.dim(3)} ||
        repeated.shape() != Shape{x.dim(0), heads, x.dim(1) / heads, x.dim(2), x.dim(3)})
      return x;
    return ops::reshape(once, {x.dim(0), heads, x.dim(2), x.dim(3)});
  }

  Attributes attributes_;
  double scale_ = 1;
  Value bias_;
  Value mask_;
};

Value find_attention(const Value& result) { return AttentionFinder().find(result); }

}  // namespace

Value fuse_pattern(const Value& x) {
  if (!x || x.dtype() != DType::f32 || x.elements() == 0) return x;
  const ops::Transposed view = ops::as_transposed(x);
  // Only at the operator that completes the pattern, and not again at one that hands its result on.
  const int producer = view.source.info().producer;
  if (producer < 0 || x.builder().graph().nodes[producer].position != x.builder().cursor().position) return x;
  for (const auto find : {find_activation, find_normalization, find_rotary, find_attention}) {
    const Value fused = find(view.source);
    if (fused && fused.shape() == view.source.shape())
      return view.order.empty() ? fused : ops::transpose(fused, view.order);
  }
  return x;
}

}  // namespace baton
