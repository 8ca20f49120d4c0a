// Attention over the keys and values of earlier steps, for generating text. They wait in caches of
// [length, shared heads, size], which are the only inputs that a kernel ever writes to.
//
// WriteCache takes a cache, values [steps, shared heads, size] and their positions [steps]. It gives the
// positions again, so that whatever reads the cache comes after it.
//
// CachedAttention takes queries [steps, heads, size], the two caches and the positions. A query sees the last
// `window` keys up to its own position.
#include <cmath>

#include "baton/engine/graph/loop.h"
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

void check_steps(const TensorType& steps, const TensorType& cache, const TensorType& positions) {
  for (const TensorType* type : {&steps, &cache})
    BATON_CHECK(type->dtype == DType::f32 && type->shape.size() == 3 && type->elements() > 0);
  BATON_CHECK(steps.shape[1] % cache.shape[1] == 0 && steps.shape[2] == cache.shape[2]);
  BATON_CHECK(positions == (TensorType{DType::i64, {steps.shape[0]}}));
}

Types infer_write_cache(const Signature& node) {
  check_steps(node.inputs[1], node.inputs[0], node.inputs[2]);
  BATON_CHECK(node.shape(0)[1] == node.shape(1)[1]);
  return {node.inputs[2]};
}

Types infer_cached_attention(const Signature& node) {
  check_steps(node.inputs[0], node.inputs[1], node.inputs[3]);
  BATON_CHECK(node.inputs[1] == node.inputs[2] && node.attributes.integer("window") > 0);
  return {node.inputs[0]};
}

Values expand_cached_attention(const Values& in, const Attributes& attributes) {
  Builder& builder = in[0].builder();
  const auto as_batch = [](const Value& x) { return ops::reshape(x, {1, x.dim(0), x.dim(1), x.dim(2)}); };
  const Value age =
      ops::reshape(in[3], {1, 1, in[3].dim(0), 1}) - ops::integers(builder, ops::count_to(in[1].dim(0)));
  const Value is_recent = ops::less(age, ops::scalar(age, static_cast<double>(attributes.integer("window"))));
  const Value is_seen = ops::where(ops::less(age, ops::scalar(age, 0)), ops::scalar(is_recent, 0), is_recent);
  return builder.add("Attention", {as_batch(in[0]), as_batch(in[1]), as_batch(in[2]), is_seen},
                     {{"scale", attributes.real("scale")}, {"fill", -INFINITY}});
}

double cached_attention_cost(const Signature& node, const TensorType& output) {
  return 2 * static_cast<double>(output.elements()) * static_cast<double>(node.shape(1)[0]);
}

}  // namespace

std::vector<Primitive> cache_primitives() {
  return {{"WriteCache", 3, 3, infer_write_cache, nullptr,
           [](const Signature& node, const TensorType&) {
             return static_cast<double>(node.inputs[1].elements());
           }},
          {"CachedAttention", 4, 4, infer_cached_attention, nullptr, cached_attention_cost,
           expansion<expand_cached_attention>}};
}

}  // namespace baton
