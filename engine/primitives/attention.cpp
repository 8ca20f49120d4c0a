// Attention as one primitive, which stores no scores: its gradient computes them again.
//
// Attention takes the query [batch, asking, heads, size], the key [batch, asked, shared heads, size] and the
// value [batch, asked, shared heads, width], and gives [batch, asking, heads, width]. Neighbouring heads
// share a key and a value. Then may come a bias, and a boolean mask, which broadcast to [batch, heads,
// asking, asked]. The scores are multiplied by `scale`, the bias is added, later steps become minus infinity
// if it is `causal`, and where the mask is false the score becomes `fill`. `probability` and `name` are those
// of a Dropout after the softmax. AttentionGrad takes the result's gradient first, and gives those of query,
// key and value.
#include <cmath>

#include "baton/engine/graph/loop.h"
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

const Ints kSwapHeads = {0, 2, 1, 3};

Types infer_attention(const Signature& node) {
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const bool is_mask =
        input > 2 && input + 1 == node.inputs.size() && node.inputs[input].dtype == DType::boolean;
    BATON_CHECK(is_mask || (node.inputs[input].dtype == DType::f32 && input < 4));
    BATON_CHECK(node.shape(input).size() == 4 && node.inputs[input].elements() > 0);
  }
  const Shape& query = node.shape(0);
  const Shape& key = node.shape(1);
  const int64_t width = node.shape(2)[3];
  BATON_CHECK(key[0] == query[0] && key[3] == query[3] && query[2] % key[2] == 0);
  BATON_CHECK(node.shape(2) == (Shape{key[0], key[1], key[2], width}));
  const Shape scores = {query[0], query[2], query[1], key[1]};
  for (size_t input = 3; input < node.inputs.size(); ++input)
    BATON_CHECK(ops::broadcast_shapes(scores, node.shape(input)) == scores);
  return {{DType::f32, {query[0], query[1], query[2], width}}};
}

Types infer_attention_gradient(const Signature& node) {
  const Types forward(node.inputs.begin() + 1, node.inputs.end());
  BATON_CHECK(infer_attention({forward, node.attributes})[0] == node.inputs[0]);
  return {forward[0], forward[1], forward[2]};
}

/// The same arithmetic in plain primitives. Heads come before steps here.
class PlainAttention {
 public:
  PlainAttention(std::span<const Value> in, const Attributes& attributes)
      : attributes_(attributes),
        shared_heads_(in[1].dim(2)),
        query_(ops::transpose(in[0], kSwapHeads)),
        key_(for_each_head(in[1])),
        value_(for_each_head(in[2])) {
    Value scores = ops::matmul(query_, ops::swap_last(key_)) * attributes.real("scale");
    if (in.size() > 3 && in[3].dtype() == DType::f32) scores = scores + in[3];
    if (attributes.flag("causal")) scores = ops::hide_later_steps(scores);
    if (in.back().dtype() == DType::boolean) {
      mask_ = in.back();
      scores = ops::where(mask_, scores, ops::scalar(scores, attributes.real("fill")));
    }
    shares_ = ops::softmax(scores, -1);
  }

  Value result() const { return ops::transpose(ops::matmul(thinned(shares_), value_), kSwapHeads); }

  /// Of the scores before the mask, which is also that of the bias.
  Value score_gradient(const Value& gradient) const {
    const Value of_shares =
        thinned(ops::matmul(ops::transpose(gradient, kSwapHeads), ops::swap_last(value_)));
    const Value of_scores = gradient.builder().add("SoftmaxGrad", {of_shares, shares_})[0];
    return mask_ ? ops::where(mask_, of_scores, ops::scalar(of_scores, 0)) : of_scores;
  }

  Values gradients(const Value& gradient) const {
    const Value of_product = score_gradient(gradient) * attributes_.real("scale");
    return {ops::transpose(ops::matmul(of_product, key_), kSwapHeads),
            over_shared_heads(ops::matmul(ops::swap_last(of_product), query_)),
            over_shared_heads(
                ops::matmul(ops::swap_last(thinned(shares_)), ops::transpose(gradient, kSwapHeads)))};
  }

 private:
  Value for_each_head(const Value& x) const {
    return ops::share_heads(ops::transpose(x, kSwapHeads), query_.dim(1));
  }

  Value over_shared_heads(const Value& x) const {
    const Value apart =
        ops::reshape(x, {x.dim(0), shared_heads_, x.dim(1) / shared_heads_, x.dim(2), x.dim(3)});
    return ops::transpose(ops::reshape(ops::sum(apart, {2}), {x.dim(0), shared_heads_, x.dim(2), x.dim(3)}),
                          kSwapHeads);
  }

  Value thinned(const Value& x) const {
    return ops::dropout(x, attributes_.real("probability", 0), attributes_.text("name", ""));
  }

  const Attributes& attributes_;
  int64_t shared_heads_;
  Value query_, key_, value_, mask_, shares_;
};

Values expand_attention(const Values& in, const Attributes& attributes) {
  return {PlainAttention(in, attributes).result()};
}

Values expand_attention_gradient(const Values& in, const Attributes& attributes) {
  return PlainAttention(std::span(in).subspan(1), attributes).gradients(in[0]);
}

Values attention_gradient(const Backward& b) {
  Values inputs = b.in;
  inputs.insert(inputs.begin(), b.gradient);
  Values gradients = b.gradient.builder().add("AttentionGrad", inputs, b.attributes);
  // A bias seldom needs a gradient. One that does takes the plain way, which holds all scores for a moment.
  if (b.in.size() > 3 && b.is_wanted[3])
    gradients.push_back(PlainAttention(b.in, b.attributes).score_gradient(b.gradient));
  return gradients;
}

/// For products of this many times the query's size and the value's width.
double attention_operations(const Signature& node, size_t first, int64_t sizes, int64_t widths) {
  const Shape& query = node.shape(first);
  const Shape& value = node.shape(first + 2);
  const double scores = static_cast<double>(query[0] * query[1] * query[2]) * static_cast<double>(value[1]);
  return 2 * scores * static_cast<double>((sizes * query[3]) + (widths * value[3]));
}

}  // namespace

std::vector<Primitive> attention_primitives() {
  using S = const Signature&;
  using T = const TensorType&;
  return {
      {"Attention", 3, 5, infer_attention, attention_gradient,
       [](S node, T) { return attention_operations(node, 0, 1, 1); }, expansion<expand_attention>},
      {"AttentionGrad", 4, 6, infer_attention_gradient, nullptr,
       [](S node, T) { return attention_operations(node, 1, 3, 2); }, expansion<expand_attention_gradient>}};
}

namespace ops {

Value share_heads(const Value& x, int64_t heads) {
  if (x.dim(1) == heads || x.dim(1) == 0) return x;
  const Value once = reshape(x, {x.dim(0), x.dim(1), 1, x.dim(2), x.dim(3)});
  return reshape(expand(once, {x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)}),
                 {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Value hide_later_steps(const Value& scores) {
  const Value asking = along(integers(scores.builder(), count_to(scores.dim(-2))), 0, 2);
  const Value is_later = less(asking, integers(scores.builder(), count_to(scores.dim(-1))));
  return where(is_later, scalar(scores, -INFINITY), scores);
}

Value attention(Values inputs, const Attributes& attributes) {
  for (size_t input = 0; input < inputs.size(); ++input) {
    Shape shape = inputs[input].shape();
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    inputs[input] = reshape(inputs[input], shape);
    if (input < 3) inputs[input] = transpose(inputs[input], kSwapHeads);
  }
  return transpose(inputs[0].builder().add("Attention", inputs, attributes)[0], kSwapHeads);
}

}  // namespace ops
}  // namespace baton
