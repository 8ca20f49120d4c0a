#include "baton/engine/samples/transforms.h"

#include <algorithm>
#include <set>
#include "baton/engine/base/setting.h"
#include "baton/engine/operators/operator.h"
#include "baton/engine/primitives/ops.h"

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
    throw setting
        .fault(Code::shape, "'{}' has {} values, but '{}' is {}, with {} along its second axis",
               setting.key(), values.size(), field.name, to_string(shape), channels)
        .hint(seems_channels_last(shape) ? kChannelsHint : "");
  }
  Shape along(shape.size() - 1, 1);
  along[0] = std::ssize(values);
  return Tensor::floats(along, values);
}

struct Listed {
  Setting* item = nullptr;
  std::string type;
  std::string field;
  /// Nothing for `normalize`.
  std::optional<PictureStep> step;
  bool runs_in_graph = true;
};

std::vector<Listed> read_list(Setting& holder) {
  Names types = picture_step_names();
  types.insert(types.begin(), "normalize");
  std::vector<Listed> listed;
  for (Setting& item : holder.get("transforms", Setting::list()).items()) {
    const std::string type = item.type(types);
    listed.push_back({&item, type, item.get("field", kInputField).text()});
  }
  std::set<std::string> cropped;
  std::set<std::string> loaded;
  if (reads_picture_files(holder)) loaded.insert(kInputField);
  for (auto entry = listed.rbegin(); entry != listed.rend(); ++entry) {
    if (entry->type == "normalize") {
      entry->item->allow({"type", "field", "mean", "std"}).get("mean", 0);
      entry->item->get("std", 1);
      continue;
    }
    const PictureStep& step =
        entry->step.emplace(read_picture_step(*entry->item, cropped.contains(entry->field)));
    if (entry->type.ends_with("_crop")) cropped.insert(entry->field);
    if (step.is_random()) loaded.insert(entry->field);
    entry->runs_in_graph = !loaded.contains(entry->field);
  }
  return listed;
}

/// `size` is the field's before it, and becomes that after it.
Transform::Step graph_step(const Listed& entry, Extent& size) {
  const View view = choose_view({*entry.step}, size);
  const Extent before = std::exchange(size, view.size);
  const auto pair = [](double a, double b) {
    return Tensor::integers({2}, {static_cast<int64_t>(a), static_cast<int64_t>(b)});
  };
  if (entry.type == "resize")
    return {"Resize",
            {{}, {}, Tensor::integers({2}, {size.height, size.width})},
            {{"axes", Ints{2, 3}}, {"mode", "linear"}, {"antialias", int64_t{1}}}};
  if (size.height > before.height || size.width > before.width)
    throw entry.item->fault(Code::shape, "a crop of {} x {} does not fit pictures of {} x {}", size.width,
                            size.height, before.width, before.height);
  return {"Slice", {pair(view.shown[1], view.shown[0]), pair(view.shown[3], view.shown[2]), pair(2, 3)}};
}

}  // namespace

bool reads_picture_files(Setting& holder) {
  Setting* source = holder.find("train");
  return source != nullptr &&
         std::ranges::any_of(Names{"images", "voc", "coco"},
                             [&](const std::string& key) { return source->find(key) != nullptr; });
}

std::map<std::string, PictureSteps> read_picture_steps(Setting& block) {
  std::map<std::string, PictureSteps> steps;
  // After a `normalize`, padding and erasing leave what it takes to 0.
  std::map<std::string, std::vector<float>> means;
  for (Listed& entry : read_list(block)) {
    if (!entry.step) {
      const Setting& mean = entry.item->at("mean");
      means[entry.field].clear();
      for (const Setting& value : mean.is_list() ? mean.children() : std::list{mean})
        means[entry.field].push_back(static_cast<float>(value.number()));
    } else if (!entry.runs_in_graph) {
      if (!means[entry.field].empty()) entry.step->fill = means[entry.field];
      steps[entry.field].push_back(*entry.step);
    }
  }
  return steps;
}

Transforms read_transforms(Setting& holder, const Dataset& data) {
  Transforms transforms;
  std::map<std::string, Extent> sizes;
  for (const Listed& entry : read_list(holder)) {
    Setting& item = *entry.item;
    const Field& field = *data.find(item.at("field").choice(names_of(data.fields)));
    const Shape& shape = field.values.shape();
    Transform& transform =
        transforms.emplace_back(Transform{entry.type, field.name, {}, entry.step && entry.step->is_random()});
    if (!entry.step) {
      transform.steps = {{"Sub", {per_channel(item.at("mean"), {}, field)}},
                         {"Div", {per_channel(item.at("std"), kPositive, field)}}};
    } else if (shape.size() != 4) {
      throw item.fault(Code::shape, "{} takes [batch, channels, height, width], but '{}' is {}", entry.type,
                       field.name, to_string(shape));
    } else if (entry.runs_in_graph) {
      transform.steps = {
          graph_step(entry, sizes.try_emplace(field.name, Extent{shape[2], shape[3]}).first->second)};
    }
  }
  return transforms;
}

Value prepare_field(const Value& stored, const Field& field, const Transforms& transforms) {
  Builder& builder = stored.builder();
  Value x = field.pictures ? ops::cast(stored, DType::f32) / 255 : stored;
  for (const Transform& transform : transforms) {
    if (transform.field != field.name) continue;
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
