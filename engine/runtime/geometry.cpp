#include "baton/engine/runtime/geometry.h"

#include <algorithm>

namespace baton {
namespace {

Strided slice_view(const Shape& whole, const Shape& part, const Attributes& attributes) {
  Strided view{strides_of(whole)};
  if (element_count(part) == 0) return view;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    view.offset += attributes.ints("starts")[axis] * view.strides[axis];
    if (part[axis] > 1) view.strides[axis] *= attributes.ints("steps")[axis];
  }
  return view;
}

}  // namespace

Product product_of(const KernelRequest& request) {
  const Shape& shape = request.outputs[0].shape;
  const Shape& a = request.inputs[0].shape;
  const bool transpose_a = request.attributes.flag("transpose_a");
  return {span_of(shape, 0, std::ssize(shape) - 2),
          shape[shape.size() - 2],
          shape.back(),
          a[a.size() - (transpose_a ? 2 : 1)],
          transpose_a,
          request.attributes.flag("transpose_b")};
}

Ints broadcast_strides(const Shape& operand, const Shape& shape) {
  Ints strides = strides_of(operand);
  for (size_t axis = 0; axis < operand.size(); ++axis) strides[axis] *= operand[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), shape.size() - operand.size(), 0);
  return strides;
}

Strided strided_view(const KernelRequest& request) {
  const Shape& in = request.inputs[0].shape;
  const Shape& out = request.outputs[0].shape;
  if (request.primitive == "Slice") return slice_view(in, out, request.attributes);
  if (request.primitive == "Unslice") return slice_view(out, in, request.attributes);
  if (request.primitive == "Expand") return {broadcast_strides(in, out)};
  if (request.primitive != "Transpose") return {strides_of(out)};
  const Ints source = strides_of(in);
  Strided view;
  for (const int64_t axis : request.attributes.ints("order")) view.strides.push_back(source[axis]);
  return view;
}

DropoutMask::DropoutMask(const Attributes& attributes) {
  const double probability = attributes.real("probability");
  BATON_CHECK(probability >= 0 && probability <= 1);
  threshold = static_cast<std::uint32_t>(std::min(probability * 0x1p32, 0x1p32 - 1));
  scale = static_cast<float>(probability < 1 ? 1 / (1 - probability) : 0);
}

}  // namespace baton
