#include "baton/engine/data/dataset.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "baton/engine/base/setting.h"
#include "baton/engine/formats/array_file.h"

namespace baton {
namespace {

Field read_field(const Setting& entry, const Locate& locate) {
  Field field{.name = entry.key(), .where = entry.where()};
  try {
    field.file = locate(entry.text());
    const ArrayFile array = read_array(field.file);
    field.values = array.values;
    field.pictures = array.pictures;
  } catch (const Error& failure) {
    throw failure.at(entry.where());
  }
  if (field.values.shape().empty() || field.batch_type(1).elements() == 0) {
    throw entry.fault(Code::data, "{} holds no samples: its shape is {}", field.file.string(),
                      to_string(field.values.shape()));
  }
  return field;
}

void warn_of_non_finite(const Field& field, std::vector<Warning>& warnings) {
  if (field.values.dtype() != DType::f32) return;
  const auto values = field.values.values<float>();
  const auto found = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (found == values.end()) return;
  warnings.push_back(
      {field.where,
       fmt::format("{} holds {} in sample {}; a step with such a sample is skipped", field.file.string(),
                   *found, (found - values.begin()) / field.batch_type(1).elements())});
}

std::string describe_sample(const Field& field) {
  TensorType type = field.values.type();
  type.shape.erase(type.shape.begin());
  return to_string(type) + (field.pictures ? " pictures" : "");
}

}  // namespace

TensorType Field::batch_type(int64_t samples) const {
  TensorType type = values.type();
  type.shape[0] = samples;
  return type;
}

Tensor Field::gather(std::span<const int64_t> rows) const {
  Tensor batch(batch_type(std::ssize(rows)));
  const size_t row_bytes = batch_type(1).bytes();
  for (size_t i = 0; i < rows.size(); ++i) {
    std::memcpy(batch.data() + (i * row_bytes), values.data() + (rows[i] * row_bytes), row_bytes);
  }
  return batch;
}

const Field* Dataset::find(std::string_view name) const {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

Dataset read_dataset(Setting& source, const Locate& locate, std::vector<Warning>& warnings) {
  source.allow(
      source.key() == "train" ? Names{"arrays", "limit", "labelled", "unlabelled"} : Names{"arrays", "limit"},
      {"images", "csv", "label", "id", "columns", "drop", "field", "text", "tokens", "sequence_length", "voc",
       "coco"});
  Setting& arrays = source.at("arrays");
  if (arrays.entries().empty()) throw arrays.fault(Code::value, "'arrays' names no file");
  Dataset dataset;
  for (const Setting& entry : arrays.entries()) {
    const Field& field = dataset.fields.emplace_back(read_field(entry, locate));
    if (field.values.shape()[0] != dataset.samples()) {
      throw entry.fault(Code::data, "{} has {} samples, of shape {}, but {} has {}, of shape {}",
                        field.file.string(), field.values.shape()[0], to_string(field.values.shape()),
                        dataset.fields[0].file.string(), dataset.samples(),
                        to_string(dataset.fields[0].values.shape()));
    }
  }
  const Setting* limit = source.find("limit");
  const int64_t samples =
      limit == nullptr ? dataset.samples() : std::min(limit->integer(), dataset.samples());
  for (Field& field : dataset.fields) {
    field.values = field.values.rows(0, samples);
    warn_of_non_finite(field, warnings);
  }
  return dataset;
}

void check_has_samples(const Dataset& data) {
  if (data.fields.empty() || data.samples() > 0) return;
  const Field& field = data.fields[0];
  throw error(Code::data, "{} holds no samples: its shape is {}", field.file.string(),
              to_string(field.values.shape()))
      .at(field.where);
}

void check_same_fields(const Dataset& reference, Dataset& other, const Setting& other_source) {
  for (Field& field : other.fields) {
    const Field* twin = reference.find(field.name);
    if (twin != nullptr && twin->values.dtype() == DType::i64 && size_of(field.values.dtype()) == 1 &&
        !field.pictures)
      field.values = field.values.cast(DType::i64);
  }
  for (const Field& field : reference.fields) {
    const Field* twin = other.find(field.name);
    if (twin == nullptr) {
      throw other_source.fault(Code::data, "'{}' lacks the field '{}', which the training data has",
                               other_source.key(), field.name);
    }
    if (twin->batch_type(1) != field.batch_type(1) || twin->pictures != field.pictures) {
      throw error(Code::data, "the samples of {} are {}, but those of {} are {}", twin->file.string(),
                  describe_sample(*twin), field.file.string(), describe_sample(field))
          .at(twin->where);
    }
  }
}

}  // namespace baton
