// The operators for transformers that came with opset 23.
#include <cmath>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

/// [batch, heads, steps, size], from that or from [batch, steps, heads * size].
Value split_heads(Call call, const Value& x, std::string_view attribute) {
  if (x.rank() == 4) return x;
  const int64_t heads = call.attributes.integer(attribute);
  if (x.rank() != 3 || heads < 1)
    throw error(Code::shape, "cannot split {} into {} heads", to_string(x.shape()), heads);
  return ops::move_axis(ops::reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

Value shaped_like_input(Call call, const Value& x) {
  return call[0].rank() == 4
             ? x
             : ops::reshape(ops::move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value attention(Call call) {
  for (size_t input = 4; input < call.inputs.size(); ++input) {
    if (call.has(input)) throw error(Code::unsupported, "a cache of keys and values is not supported");
  }
  const Value query = split_heads(call, call[0], "q_num_heads");
  const Value key = split_heads(call, call[1], "kv_num_heads");
  const Value value = split_heads(call, call[2], "kv_num_heads");
  const float scale = call.attributes.real("scale", 1 / std::sqrt(static_cast<float>(query.dim(3))));
  // The plain form checks the shapes, and covers the rare cases.
  const Value product = ops::matmul(query, ops::swap_last(ops::share_heads(key, query.dim(1))));
  Value scores = product * scale;
  const float cap = call.attributes.real("softcap", 0);
  if (cap > 0) scores = ops::map("Tanh", {scores / cap}) * cap;
  const Value never = ops::scalar(scores, -INFINITY);
  if (call.has(3))
    scores = call[3].dtype() == DType::boolean ? ops::where(call[3], scores, never) : scores + call[3];
  const bool is_causal = call.attributes.flag("is_causal");
  if (is_causal) scores = ops::hide_later_steps(scores);
  // As in PyTorch, a step that may attend to nothing, as left padding makes it, gets zeros from the softmax.
  const Value plain = ops::matmul(ops::softmax(scores, -1), ops::share_heads(value, query.dim(1)));
  const bool is_usual = cap <= 0 && scores.shape() == product.shape() && query.elements() > 0 &&
                        value.elements() > 0 && key.dim(0) == query.dim(0) && value.dim(0) == query.dim(0) &&
                        key.dim(1) == value.dim(1);
  if (!is_usual) return shaped_like_input(call, plain);
  Values inputs = {query, key, value};
  if (call.has(3)) inputs.push_back(call[3]);
  return shaped_like_input(
      call, ops::attention(inputs, {{"scale", scale}, {"causal", int64_t{is_causal}}, {"fill", -INFINITY}}));
}

Value rotary_embedding(Call call) {
  const Value x = split_heads(call, call[0], "num_heads");
  const int64_t stated = element_count(Shape{call.attributes.integer("rotary_embedding_dim", 0)});
  const int64_t half = (stated > 0 ? stated : x.dim(3)) / 2;
  const auto table = [&](size_t input) {
    const Value rows = call.has(3) ? ops::gather(call[input], call[3], 0) : call[input];
    return ops::reshape(ops::narrow(rows, -1, 0, half), {rows.dim(0), 1, rows.dim(1), half});
  };
  const Value cosine = table(1);
  const Value sine = table(2);
  const bool interleaved = call.attributes.flag("interleaved");
  const Shape shape = {x.dim(0), x.dim(1), x.dim(2), half};
  if (!interleaved && half > 0 && 2 * half == x.dim(3) &&
      ops::broadcast_shapes(shape, cosine.shape()) == shape && sine.shape() == cosine.shape()) {
    const auto by_step = [](const Value& values) { return ops::move_axis(values, 1, 2); };
    const auto twice = [&](const Value& values) { return by_step(ops::concat({values, values}, -1)); };
    return shaped_like_input(
        call, by_step(call.builder.add("Rotary", {by_step(x), twice(cosine), twice(sine)})[0]));
  }
  const Ints steps = {1, 1, 1, interleaved ? 2 : 1};
  const Ints second = {0, 0, 0, interleaved ? 1 : half};
  const Value a = ops::slice(x, Ints(4, 0), steps, shape);
  const Value b = ops::slice(x, second, steps, shape);
  Values parts = {ops::unslice(ops::add_all({a * cosine, -(b * sine)}), Ints(4, 0), steps, x.shape()),
                  ops::unslice(ops::add_all({a * sine, b * cosine}), second, steps, x.shape())};
  if (const int64_t rest = x.dim(3) - (2 * half); rest > 0) {
    parts.push_back(
        ops::unslice(ops::narrow(x, 3, 2 * half, rest), {0, 0, 0, 2 * half}, Ints(4, 1), x.shape()));
  }
  return shaped_like_input(call, ops::add_all(parts));
}

}  // namespace

std::vector<Operator> attention_operators() {
  return {{"Attention", single<attention>, {}, "no cache of keys and values, and only the first output"},
          {"RotaryEmbedding", single<rotary_embedding>}};
}

}  // namespace baton
