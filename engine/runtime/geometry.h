// How a kernel sees its tensors, which is the same on every back end.
#pragma once

#include "baton/engine/runtime/backend.h"

namespace baton {

/// The product of the dimensions from `begin` up to `end`.
inline int64_t span_of(const Shape& shape, int64_t begin, int64_t end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

/// A tensor seen as [outer, length, inner].
struct Middle {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

inline Middle middle_of(const Shape& shape, int64_t begin, int64_t end) {
  return {span_of(shape, 0, begin), span_of(shape, begin, end), span_of(shape, end, std::ssize(shape))};
}

/// The axes that a reduction takes.
inline Middle reduced_axes(const KernelRequest& request) {
  return middle_of(request.inputs[0].shape, request.attributes.integer("begin"),
                   request.attributes.integer("end"));
}

/// Of the call's first two inputs, which hold `batch` matrices each, plus a row of biases if there is a
/// third.
struct Product {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool transpose_a = false;
  bool transpose_b = false;
};

/// For MatMul.
Product product_of(const KernelRequest& request);

/// Strides that read `operand` as if it had been broadcast to `shape`.
Ints broadcast_strides(const Shape& operand, const Shape& shape);

/// Where a strided view lies in its whole tensor.
struct Strided {
  Ints strides;
  int64_t offset = 0;
};

/// For Reshape, StopGradient, Transpose, Expand and Slice, the output within the input. For Unslice, the
/// input within the output.
Strided strided_view(const KernelRequest& request);

/// A sample's share of the random words of `count` elements. Words are indexed by their place in the whole
/// batch, so the masks do not depend on the micro-batches.
inline int64_t words_per_sample(const MicroBatch& micro_batch, int64_t count) {
  return ceil_div(count, std::max<int64_t>(micro_batch.samples, 1));
}

/// What dropout multiplies an element by, given its random word.
struct DropoutMask {
  explicit DropoutMask(const Attributes& attributes);
  constexpr float operator()(std::uint32_t word) const { return word >= threshold ? scale : 0; }

  std::uint32_t threshold;
  float scale;
};

}  // namespace baton
