// Weights that are stored in fewer bits than float32. The rest of Baton sees a reference to the floats that
// they stand for, so a result has the bits that widening them once would give.
#pragma once

#include "baton/engine/base/tensor.h"

namespace baton {

/// The float32 values of a narrow tensor, worked out whenever they are read. Any other stays as it is.
Tensor widened_view(const Tensor& stored);
/// The narrow tensor behind such a view. Any other stays as it is.
Tensor stored_form(const Tensor& tensor);

/// Floats rounded to q8 or q4, whenever they are read.
///
/// Both have ggml's layout, in which 32 values share a scale in fp16. In q8 a value is a signed byte times
/// the scale. In q4 it is four bits, less 8, times the scale; the first 16 values have the low half of each
/// byte.
Tensor quantized_view(const Tensor& floats, DType dtype);

}  // namespace baton
