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

/// Repeats each head for the query heads that share it.
Value share_heads(const Value& x, int64_t heads) {
  if (x.dim(1) == heads || x.dim(1) == 0) return x;
  const Value once = ops::reshape(x, {x.dim(0), x.dim(1), 1, x.dim(2), x.dim(3)});
  return ops::reshape(ops::expand(once, {x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)}),
                      {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Value attention(Call call) {
  for (size_t input = 4; input < call.inputs.size(); ++input) {
    if (call.has(input)) throw error(Code::unsupported, "a cache of keys and values is not supported");
  }
  const Value query = split_heads(call, call[0], "q_num_heads");
  const Value key = share_heads(split_heads(call, call[1], "kv_num_heads"), query.dim(1));
  const Value value = share_heads(split_heads(call, call[2], "kv_num_heads"), query.dim(1));
  const float scale = call.attributes.real("scale", 1 / std::sqrt(static_cast<float>(query.dim(3))));
  Value scores = ops::matmul(query * scale, ops::swap_last(key));
  if (const float cap = call.attributes.real("softcap", 0); cap > 0)
    scores = ops::map("Tanh", {scores / cap}) * cap;
  const Value never = ops::scalar(scores, -INFINITY);
  if (call.has(3))
    scores = call[3].dtype() == DType::boolean ? ops::where(call[3], scores, never) : scores + call[3];
  if (call.attributes.flag("is_causal")) {
    const Value asking = ops::along(ops::integers(call.builder, ops::count_to(query.dim(2))), 0, 2);
    scores =
        ops::where(ops::less(asking, ops::integers(call.builder, ops::count_to(key.dim(2)))), never, scores);
  }
  Value weights = ops::softmax(scores, -1);
  // As in PyTorch, a step that may attend to nothing, as left padding makes it, gives zeros.
  if (call.has(3)) {
    const Value is_shut_out = ops::equal(ops::reduce("ReduceMax", scores, {-1}), never);
    weights = ops::where(is_shut_out, ops::scalar(weights, 0), weights);
  }
  return shaped_like_input(call, ops::matmul(weights, value));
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
