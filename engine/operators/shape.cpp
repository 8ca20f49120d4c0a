// Operators that rearrange elements.
#include <algorithm>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value identity(Call call) { return call[0]; }
Value concat(Call call) { return ops::concat(call.inputs, call.attributes.integer("axis", 1)); }
Value expand(Call call) {
  return ops::expand(call[0], ops::broadcast_shapes(call[0].shape(), call.integers(1)));
}

Value flatten(Call call) {
  const Value& x = call[0];
  const int64_t given = call.attributes.integer("axis", 1);
  const int64_t axis = given == x.rank() ? given : x.axis(given);
  const std::span<const int64_t> shape = x.shape();
  return ops::reshape(x, {element_count(shape.first(axis)), element_count(shape.subspan(axis))});
}

Value transpose(Call call) {
  const Ints forwards = ops::axes_from(call[0], 0);
  return ops::transpose(call[0], call.attributes.ints("perm", {forwards.rbegin(), forwards.rend()}));
}

Value reshape(Call call) {
  const Value& x = call[0];
  Shape shape = call.integers(1);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !call.attributes.flag("allowzero")) shape[axis] = x.dim(axis);
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t others = element_count(shape);
    if (others == 0 || x.elements() % others != 0) {
      throw error(Code::shape, "cannot reshape {} to {}", to_string(x.shape()), to_string(call.integers(1)));
    }
    *open = x.elements() / others;
  }
  return ops::reshape(x, shape);
}

Value squeeze(Call call) {
  const Value& x = call[0];
  Shape shape = x.shape();
  for (const int64_t axis : call.integers(1, {})) {
    if (x.dim(axis) != 1) throw error(Code::shape, "axis {} of {} is not 1", axis, to_string(x.shape()));
    shape[x.axis(axis)] = -1;
  }
  std::erase(shape, call.has(1) ? -1 : 1);
  return ops::reshape(x, shape);
}

Value unsqueeze(Call call) {
  Ints axes = call.integers(1);
  const int64_t rank = call[0].rank() + std::ssize(axes);
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  std::ranges::sort(axes);
  Shape shape = call[0].shape();
  for (const int64_t axis : axes) {
    if (axis < 0 || axis > std::ssize(shape))
      throw error(Code::shape, "cannot add the axes {} to {}", to_string(axes), to_string(call[0].shape()));
    shape.insert(shape.begin() + axis, 1);
  }
  return ops::reshape(call[0], shape);
}

Value tile(Call call) {
  const Ints repeats = call.integers(1);
  Value x = call[0];
  if (std::ssize(repeats) != x.rank())
    throw error(Code::shape, "cannot repeat {} by {}", to_string(x.shape()), to_string(repeats));
  for (int64_t axis = 0; axis < std::ssize(repeats); ++axis) {
    Shape shape = x.shape();
    Shape split = shape;
    split.insert(split.begin() + axis, 1);
    const Value once = ops::reshape(x, split);
    split[axis] = repeats[axis];
    shape[axis] = element_count(Shape{shape[axis], repeats[axis]});
    x = ops::reshape(ops::expand(once, split), shape);
  }
  return x;
}

Value slice(Call call) {
  const Value& x = call[0];
  const Ints firsts = call.integers(1);
  const Ints ends = call.integers(2);
  const Ints axes = call.integers(3, ops::count_to(std::ssize(firsts)));
  const Ints strides = call.integers(4, Ints(firsts.size(), 1));
  if (ends.size() != firsts.size() || axes.size() != firsts.size() || strides.size() != firsts.size() ||
      std::ranges::count(strides, 0) > 0) {
    throw error(Code::value, "starts {}, ends {}, axes {} and steps {} do not fit", to_string(firsts),
                to_string(ends), to_string(axes), to_string(strides));
  }
  Ints starts(x.rank(), 0);
  Ints steps(x.rank(), 1);
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = x.axis(axes[i]);
    const int64_t size = x.dim(axis);
    const int64_t step = steps[axis] = std::clamp(strides[i], -kMaxElements, kMaxElements);
    const int64_t shift = step < 0 ? -1 : 0;
    const auto place = [&](int64_t index) {
      return std::clamp(index < 0 ? index + size : index, shift, size + shift);
    };
    starts[axis] = std::max<int64_t>(place(firsts[i]), 0);
    const int64_t distance = step < 0 ? starts[axis] - place(ends[i]) : place(ends[i]) - starts[axis];
    shape[axis] = std::min(size, ceil_div(std::max<int64_t>(distance, 0), std::abs(step)));
  }
  return ops::slice(x, starts, steps, shape);
}

Values split(Call call) {
  const Value& x = call[0];
  const int64_t axis = call.attributes.integer("axis", 0);
  Ints even(call.outputs.size());
  int64_t left = x.dim(axis);
  for (int64_t& size : even) left -= size = std::min(left, ceil_div(x.dim(axis), std::ssize(even)));
  const Ints sizes = call.integers(1, even);
  Values parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > x.dim(axis) - start) break;
    parts.push_back(ops::narrow(x, axis, start, size));
    start += size;
  }
  if (start != x.dim(axis) || parts.size() != sizes.size()) {
    throw error(Code::shape, "cannot split axis {} of {} into {}", axis, to_string(x.shape()),
                to_string(sizes));
  }
  return parts;
}

/// The index that fills place `at`, which may lie outside an axis of `size`.
int64_t padding_source(const std::string& mode, int64_t at, int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(at, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  at = ((at % period) + period) % period;
  return at < size ? at : period - at;
}

Value pad(Call call) {
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Value x = call[0];
  const Ints pads = call.integers(1);
  const Ints axes = call.integers(3, ops::axes_from(x, 0));
  if (pads.size() != 2 * axes.size() ||
      std::ranges::any_of(pads, [](int64_t n) { return n < -kMaxElements || n > kMaxElements; })) {
    throw error(Code::shape, "the pads {} do not fit {}", to_string(pads), to_string(x.shape()));
  }
  Ints starts(x.rank(), 0);
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = x.axis(axes[i]);
    const int64_t cropped = std::max<int64_t>(-pads[i], 0);
    shape[axis] = x.dim(axis) + pads[i] + pads[i + axes.size()];
    starts[axis] = pads[i] + cropped;
    x = ops::narrow(x, axis, cropped, x.dim(axis) - cropped + std::min<int64_t>(pads[i + axes.size()], 0));
    if (mode == "constant" || shape[axis] == x.dim(axis)) continue;
    if (x.dim(axis) == 0) throw error(Code::shape, "an empty axis has no values to pad with");
    Ints sources = ops::count_to(shape[axis]);
    for (int64_t& at : sources) at = padding_source(mode, at - starts[axis], x.dim(axis));
    x = ops::gather(x, ops::integers(call.builder, sources), axis);
  }
  if (mode != "constant") return x;
  const Ints steps(x.rank(), 1);
  const Value padded = ops::unslice(x, starts, steps, shape);
  if (!call.has(2) || (call[2].info().role == Role::constant && call.number(2, 0) == 0)) return padded;
  const Value everywhere = ops::expand(ops::cast(ops::scalar(x, 1), DType::boolean), x.shape());
  const Value inside = ops::unslice(everywhere, starts, steps, shape);
  return ops::where(inside, padded, ops::reshape(call[2], {}));
}

/// The block size, once the input is known to be a batch of pictures.
int64_t block_size(Call call) {
  const int64_t block = call.attributes.integer("blocksize");
  if (call[0].rank() != 4 || block < 1 || block > INT16_MAX) {
    throw error(Code::shape, "blocks of {} do not fit {}", block, to_string(call[0].shape()));
  }
  return block;
}

Value depth_to_space(Call call) {
  const int64_t block = block_size(call);
  const Shape& in = call[0].shape();
  const int64_t depth = in[1] / (block * block);
  const Value blocks = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? ops::transpose(ops::reshape(call[0], {in[0], block, block, depth, in[2], in[3]}),
                                            {0, 3, 4, 1, 5, 2})
                           : ops::transpose(ops::reshape(call[0], {in[0], depth, block, block, in[2], in[3]}),
                                            {0, 1, 4, 2, 5, 3});
  return ops::reshape(blocks, {in[0], depth, in[2] * block, in[3] * block});
}

Value space_to_depth(Call call) {
  const int64_t block = block_size(call);
  const Shape& in = call[0].shape();
  const Value blocks = ops::reshape(call[0], {in[0], in[1], in[2] / block, block, in[3] / block, block});
  return ops::reshape(ops::transpose(blocks, {0, 3, 5, 1, 2, 4}),
                      {in[0], in[1] * block * block, in[2] / block, in[3] / block});
}

}  // namespace

std::vector<Operator> shape_operators() {
  return {
      {"Identity", single<identity>},
      {"Flatten", single<flatten>},
      {"Transpose", single<transpose>},
      {"Concat", single<concat>},
      {"Reshape", single<reshape>, {1}},
      {"Squeeze", single<squeeze>, {1}},
      {"Unsqueeze", single<unsqueeze>, {1}},
      {"Expand", single<expand>, {1}},
      {"Tile", single<tile>, {1}},
      {"Slice", single<slice>, {1, 2, 3, 4}},
      {"Split", split, {1}},
      {"Pad", single<pad>, {1, 3}},
      {"DepthToSpace", single<depth_to_space>},
      {"SpaceToDepth", single<space_to_depth>},
  };
}

}  // namespace baton
