#include "baton/engine/data/unlabelled.h"

#include <algorithm>
#include <numeric>
#include "baton/engine/base/random.h"
#include "baton/engine/base/setting.h"

namespace baton {
namespace {

Tensor no_labels(TensorType type) {
  if (type.dtype != DType::f32) type.dtype = DType::i64;
  return Tensor::integers(type.shape, Ints(type.elements(), kNoLabel)).cast(type.dtype);
}

/// In a type that can hold the mark for none.
Field signed_labels(Field labels) {
  Ints rows(labels.samples());
  std::iota(rows.begin(), rows.end(), 0);
  labels.values = labels.gather(rows).cast(labels.values.dtype() == DType::f32 ? DType::f32 : DType::i64);
  labels.load = nullptr;
  return labels;
}

}  // namespace

void keep_labels(Dataset& data, const Setting& count, uint64_t seed) {
  const auto field = std::ranges::find(data.fields, kLabelField, &Field::name);
  if (field == data.fields.end())
    throw count.fault(Code::data, "'labelled' needs a field '{}', but the data has {}", kLabelField,
                      quoted_list(names_of(data.fields)));
  const int64_t kept = count.integer(kCountOrZero);
  if (kept > data.samples())
    throw count.fault(Code::value, "'labelled' is {}, but there are only {} samples", kept, data.samples());
  *field = signed_labels(*field);
  const Tensor labels = field->values;
  field->values = no_labels(labels.type());
  const Ints order = RandomStream(seed, "labelled").permutation(data.samples());
  for (const int64_t row : std::span(order).first(kept))
    std::ranges::copy(labels.rows(row, 1).bytes(), field->values.rows(row, 1).data());
}

void add_unlabelled(Dataset& data, Setting& files, Reading& reading) {
  reading.where = files.where();
  Dataset inputs = data;
  std::erase_if(inputs.fields, [](const Field& field) { return field.name == kLabelField; });
  Setting named = files.is_scalar() ? Setting::map({{kInputField, files}}) : files;
  Dataset more;
  // A table that the models read in several codings is still named once.
  for (const Field& field : inputs.fields) {
    const Setting* plain = named.find(field.name.substr(0, field.name.find('@')));
    if (plain != nullptr && named.find(field.name) == nullptr) named.add(field.name, *plain);
  }
  for (const Setting& entry : named.allow(names_of(inputs.fields)).entries()) {
    const NewSamples samples = read_new_samples(entry.text(), *inputs.find(entry.key()), reading);
    const Field& field = more.fields.emplace_back(samples.field);
    data.lengths.insert(data.lengths.end(), samples.lengths.begin(), samples.lengths.end());
    if (field.samples() != more.samples())
      throw entry.fault(Code::data, "{} has {} samples, but {} has {}", field.file.string(), field.samples(),
                        more.fields[0].file.string(), more.samples());
  }
  data.skipped += reading.count_skipped();
  check_same_fields(inputs, more, files);
  for (Field& field : data.fields) {
    field = field.name == kLabelField
                ? joined(signed_labels(field), {.values = no_labels(field.batch_type(more.samples()))})
                : joined(field, *more.find(field.name));
  }
}

void match_label_field(Dataset& data, const Dataset& test) {
  const Field* labels = test.find(kLabelField);
  if (labels == nullptr || data.find(kLabelField) != nullptr) return;
  data.fields.push_back({kLabelField, no_labels(labels->batch_type(data.samples())), false,
                         "the training data", data.fields[0].where, "", labels->encoding});
}

}  // namespace baton
