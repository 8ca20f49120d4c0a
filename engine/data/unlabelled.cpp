#include "baton/engine/data/unlabelled.h"

#include <algorithm>
#include "baton/engine/base/random.h"
#include "baton/engine/base/setting.h"

namespace baton {
namespace {

Tensor no_labels(TensorType type) {
  if (type.dtype != DType::f32) type.dtype = DType::i64;
  return Tensor::integers(type.shape, Ints(type.elements(), kNoLabel)).cast(type.dtype);
}

/// In a type that can hold the mark for none.
Tensor signed_labels(const Field& labels) {
  return labels.values.dtype() == DType::f32 ? labels.values : labels.values.cast(DType::i64);
}

Tensor joined(const Tensor& first, const Tensor& second) {
  TensorType type = first.type();
  type.shape[0] += second.shape()[0];
  Tensor all(type);
  std::ranges::copy(second.bytes(), std::ranges::copy(first.bytes(), all.data()).out);
  return all;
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
  const Tensor labels = signed_labels(*field);
  field->values = no_labels(labels.type());
  const Ints order = RandomStream(seed, "labelled").permutation(data.samples());
  for (const int64_t row : std::span(order).first(kept))
    std::ranges::copy(labels.rows(row, 1).bytes(), field->values.rows(row, 1).data());
}

void add_unlabelled(Dataset& data, Setting& files, const Locate& locate, std::vector<Warning>& warnings) {
  Setting source = Setting::map();
  source.locate(files.where());
  source.add("arrays", files.is_scalar() ? Setting::map({{"input", files}}) : files);
  Dataset more = read_dataset(source, locate, warnings);
  Dataset inputs = data;
  std::erase_if(inputs.fields, [](const Field& field) { return field.name == kLabelField; });
  check_same_fields(inputs, more, files);
  for (Field& field : data.fields) {
    const bool is_label = field.name == kLabelField;
    field.values = is_label ? joined(signed_labels(field), no_labels(field.batch_type(more.samples())))
                            : joined(field.values, more.find(field.name)->values);
  }
}

void match_label_field(Dataset& data, const Dataset& test) {
  const Field* labels = test.find(kLabelField);
  if (labels == nullptr || data.find(kLabelField) != nullptr) return;
  data.fields.push_back({kLabelField, no_labels(labels->batch_type(data.samples())), false,
                         "the training data", data.fields[0].where});
}

}  // namespace baton
