// Functions that add primitives to a graph. Operators, losses and gradient rules are written with these.
//
// Convolution, pooling and batch normalisation take channels last, so ONNX's forms wrap them in transposes.
// The functions here push a transpose past whatever does not care about layout, until it meets its inverse
// and both go. A convolutional network therefore runs channels-last throughout, with no separate pass.
#pragma once

#include <string>
#include <string_view>

#include "baton/engine/graph/builder.h"

namespace baton {
namespace ops {

// Element-wise (elementwise.cpp). Operands broadcast as in NumPy.

Shape broadcast_shapes(const Shape& a, const Shape& b);
/// Applies any element-wise primitive.
Value map(std::string_view primitive, const Values& inputs, const Attributes& attributes = {});
/// A constant scalar with the type of `like`.
Value scalar(const Value& like, double value);
Value cast(const Value& x, DType dtype);
Value where(const Value& condition, const Value& a, const Value& b);
Value clip(const Value& x, float low, float high);
/// `name` selects the random stream.
Value dropout(const Value& x, float probability, const std::string& name);
/// Sums `x` over the micro-batches of its lane, as total = decay * total + x but in the order of
/// graph/accumulation.h.
Value accumulate(const Value& x, float decay = 1);
/// Moves a statistic towards `observed` once for each micro-batch: next = (1 - rate) * old + rate * observed.
void track(const Value& statistic, const Value& observed, float rate);

// Functions (functions.cpp).
Value sqrt(const Value& x);
Value exp(const Value& x);
Value log(const Value& x);
Value equal(const Value& a, const Value& b);
Value less(const Value& a, const Value& b);
Value sign(const Value& x);
Value abs(const Value& x);
/// log(1 + exp(x)).
Value softplus(const Value& x);

// Layout (layout.cpp).

Value reshape(const Value& x, const Shape& shape);
/// Axis i of the result is axis order[i] of `x`.
Value transpose(const Value& x, const Ints& order);
Value move_axis(const Value& x, int64_t from, int64_t to);
Value expand(const Value& x, const Shape& shape);
/// Takes `shape[i]` elements along each axis, from `starts[i]` in steps of `steps[i]`, which may be negative.
Value slice(const Value& x, const Ints& starts, const Ints& steps, const Shape& shape);
Value narrow(const Value& x, int64_t axis, int64_t start, int64_t length);
/// The inverse of slice: zeros of `shape`, with `x` at the places that the slice would take.
Value unslice(const Value& x, const Ints& starts, const Ints& steps, const Shape& shape);
Value concat(const Values& parts, int64_t axis);
/// Adds the parts up in order. Unslices that lie side by side are joined instead, without their zeros.
Value add_all(const Values& parts);

/// A value seen as `source` transposed by `order`. The order is empty where it is no transpose.
struct Transposed {
  Value source;
  Ints order;
};
Transposed as_transposed(const Value& x);
Ints inverse_order(const Ints& order);
Ints permuted(const Ints& values, const Ints& order);

// Indexing (indexing.cpp). An index out of range is an Error when the kernel meets it.
/// A constant vector.
Value integers(Builder& builder, const Ints& values);
/// 0 to `count` - 1. Throws if that is absurdly many.
Ints count_to(int64_t count);
/// Reshapes a vector so that it broadcasts along `axis` of a tensor of `rank`.
Value along(const Value& vector, int64_t axis, int64_t rank);
/// NumPy's take.
Value gather(const Value& x, const Value& indices, int64_t axis);
/// The inverse of gather: zeros of `shape`, with each value added at its index.
Value scatter_add(const Value& values, const Value& indices, int64_t axis, const Shape& shape);
/// The indices into an axis of `size`, counted from its start.
Value checked_indices(const Value& indices, int64_t size);
/// Turns indices along one axis of `shape` into indices of its flattened elements.
Value flat_indices(const Shape& shape, const Value& indices, int64_t axis);
/// NumPy's take_along_axis.
Value gather_elements(const Value& x, const Value& indices, int64_t axis);

// Reductions (reduce.cpp). Reduced axes stay, with size 1.

/// `primitive` is ReduceSum, ReduceMax, ReduceMin or ReduceProd.
Value reduce(std::string_view primitive, const Value& x, const Ints& axes);
Value sum(const Value& x, const Ints& axes);
Value mean(const Value& x, const Ints& axes);
Value arg_max(const Value& x, int64_t axis, bool last = false);
Value cumulative_sum(const Value& x, int64_t axis, bool reverse);
/// The axes from `first` to the last.
Ints axes_from(const Value& x, int64_t first);
/// Undoes a broadcast from `shape` by summing.
Value sum_to(const Value& x, const Shape& shape);

// Products (matmul.cpp).

/// NumPy's matmul.
Value matmul(const Value& a, const Value& b);
/// Swaps the last two axes. A matmul that follows absorbs it.
Value swap_last(const Value& x);

// Normalisation and losses (normalization.cpp).

Value softmax(const Value& x, int64_t axis, bool logarithm = false);
/// Gives each block of `length` consecutive elements the mean 0 and the variance 1.
Value standardize(const Value& x, int64_t length, float epsilon);
/// Normalises each block of as many consecutive elements as the scale has. The bias is optional. Unless it
/// `centres`, this is RMS normalisation. In fused.cpp.
Value layer_norm(const Value& x, const Values& scale_and_bias, float epsilon, bool centres);

// Attention (attention.cpp). Here tensors are [batch, heads, steps, size].

/// Takes the inputs and the attributes of the primitive Attention.
Value attention(Values inputs, const Attributes& attributes);
/// Repeats each head for the query heads that share it.
Value share_heads(const Value& x, int64_t heads);
/// Takes the scores of keys after the query's own step to minus infinity.
Value hide_later_steps(const Value& scores);

}  // namespace ops

Value operator-(const Value& x);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator+(const Value& a, double b);
Value operator-(const Value& a, double b);
Value operator-(double a, const Value& b);
Value operator*(const Value& a, double b);
Value operator/(const Value& a, double b);
Value operator/(double a, const Value& b);

}  // namespace baton
