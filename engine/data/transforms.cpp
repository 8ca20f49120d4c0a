#include "baton/engine/data/transforms.h"

#include "baton/engine/base/setting.h"
#include "baton/engine/operators/operator.h"
#include "baton/engine/ops/ops.h"

namespace baton {
namespace {

/// One value, or one for each channel, shaped to broadcast over a batch. Several make that many of a single
/// channel.
Tensor per_channel(const Setting& setting, Range range, const Field& field) {
  if (!setting.is_list()) return Tensor::floats({}, {static_cast<float>(setting.number(range))});
  std::vector<float> values;
  for (const Setting& item : setting.children()) values.push_back(static_cast<float>(item.number(range)));
  if (values.size() == 1) return Tensor::floats({}, values);
  const Shape& shape = field.values.shape();
  const int64_t channels = shape.size() > 1 ? shape[1] : 1;
  if (values.empty() || (std::ssize(values) != channels && (channels != 1 || shape.size() < 4))) {
    throw setting.fault(Code::shape, "'{}' has {} values, but '{}' is {}, with {} along its second axis",
                        setting.key(), values.size(), field.name, to_string(shape), channels);
  }
  Shape along(shape.size() - 1, 1);
  along[0] = std::ssize(values);
  return Tensor::floats(along, values);
}

Transform read_transform(Setting& item, const Dataset& data) {
  const std::string type = item.type({"normalize", "resize", "random_flip"},
                                     {"center_crop", "random_crop", "color_jitter", "random_erasing"});
  const Field& field = *data.find(item.get("field", "input").choice(names_of(data.fields)));
  if (type == "normalize") {
    item.allow({"type", "field", "mean", "std"});
    return {type,
            field.name,
            {{"Sub", {per_channel(item.get("mean", 0), {}, field)}},
             {"Div", {per_channel(item.get("std", 1), kPositive, field)}}}};
  }
  if (field.values.shape().size() != 4) {
    throw item.fault(Code::shape, "{} takes [batch, channels, height, width], but '{}' is {}", type,
                     field.name, to_string(field.values.shape()));
  }
  if (type == "random_flip")
    return {type,
            field.name,
            {},
            static_cast<float>(item.allow({"type", "field", "p"}).get("p", 0.5).number(kBelowOne))};
  const Tensor size = Tensor::integers(
      {2}, item.allow({"type", "field", "size"}).at("size").integers(2, {.low = 1, .high = 1 << 14}));
  return {
      type,
      field.name,
      {{"Resize", {{}, {}, size}, {{"axes", Ints{2, 3}}, {"mode", "linear"}, {"antialias", int64_t{1}}}}}};
}

Value flipped_at_random(const Value& x, float chance, const std::string& stream) {
  const Value kept = ops::dropout(ops::expand(ops::scalar(x, 1), {x.dim(0), 1, 1, 1}), chance, stream);
  return ops::where(ops::cast(kept, DType::boolean), x,
                    ops::slice(x, {0, 0, 0, x.dim(3) - 1}, {1, 1, 1, -1}, x.shape()));
}

}  // namespace

Transforms read_transforms(Setting& list, const Dataset& data) {
  Transforms transforms;
  for (Setting& item : list.items()) transforms.push_back(read_transform(item, data));
  return transforms;
}

Value prepare_field(const Value& stored, const Field& field, const Transforms& transforms, bool training) {
  Builder& builder = stored.builder();
  Value x = field.pictures ? ops::cast(stored, DType::f32) / 255 : stored;
  int flips = 0;
  for (const Transform& transform : transforms) {
    if (transform.field != field.name) continue;
    if (transform.is_random() && training)
      x = ops::cast(flipped_at_random(ops::cast(x, DType::f32), transform.flip_chance,
                                      fmt::format("{}/flip{}", field.name, flips++)),
                    x.dtype());
    for (const Transform::Step& step : transform.steps) {
      Values inputs = {ops::cast(x, DType::f32)};
      for (const Tensor& operand : step.operands)
        inputs.push_back(operand.defined() ? builder.constant(operand) : Value());
      x = find_operator(step.type)->rule({step.type, builder, inputs, step.attributes, {}, false})[0];
    }
  }
  return x;
}

}  // namespace baton
