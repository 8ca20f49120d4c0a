#include "baton/engine/data/transforms.h"

#include "baton/engine/base/setting.h"
#include "baton/engine/ops/ops.h"

namespace baton {
namespace {

std::vector<float> per_channel(const Setting& setting, Range range, const Field& field) {
  if (!setting.is_list()) return {static_cast<float>(setting.number(range))};
  std::vector<float> values;
  for (const Setting& item : setting.children()) values.push_back(static_cast<float>(item.number(range)));
  const Shape& shape = field.values.shape();
  if (const int64_t channels = shape.size() > 1 ? shape[1] : 1;
      values.size() != 1 && std::ssize(values) != channels) {
    throw setting.fault(Code::shape, "'{}' has {} values, but '{}' is {}, with {} along its second axis",
                        setting.key(), values.size(), field.name, to_string(shape), channels);
  }
  return values;
}

}  // namespace

Tensor channel_values(const std::vector<float>& values, size_t rank) {
  Shape shape(values.size() == 1 ? 0 : rank - 1, 1);
  if (!shape.empty()) shape[0] = std::ssize(values);
  return Tensor::floats(shape, values);
}

Transforms read_transforms(Setting& list, const Dataset& data) {
  Transforms transforms;
  for (Setting& item : list.items()) {
    item.type({"normalize"},
              {"resize", "center_crop", "random_crop", "random_flip", "color_jitter", "random_erasing"});
    item.allow({"type", "mean", "std", "field"});
    const Field& field = *data.find(item.get("field", "input").choice(names_of(data.fields)));
    transforms.push_back({field.name, per_channel(item.get("mean", 0), {}, field),
                          per_channel(item.get("std", 1), kPositive, field)});
  }
  return transforms;
}

Value prepare_field(const Value& stored, const Field& field, const Transforms& transforms) {
  Value x = field.pictures ? ops::cast(stored, DType::f32) / 255 : stored;
  for (const Normalize& transform : transforms) {
    if (transform.field != field.name) continue;
    const auto constant = [&](const std::vector<float>& values) {
      return x.builder().constant(channel_values(values, x.shape().size()));
    };
    const Value centred = ops::cast(x, DType::f32) - constant(transform.mean);
    x = centred / constant(transform.deviation);
  }
  return x;
}

}  // namespace baton
