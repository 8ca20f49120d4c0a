#include "baton/engine/samples/dataset.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "baton/engine/base/checksum.h"
#include "baton/engine/memory/recycling.h"
#include "baton/engine/samples/render.h"

namespace baton {
namespace {

std::string describe_sample(const Field& field) {
  TensorType type = field.values.type();
  type.shape.erase(type.shape.begin());
  return to_string(type) + (field.pictures ? " pictures" : "");
}

}  // namespace

const char* name_of(Source source) {
  return BySource<const char*>{"training", "test", "validation"}.at(source);
}

TensorType Field::batch_type(int64_t samples) const {
  TensorType type = values.type();
  type.shape[0] = samples;
  return type;
}

void Field::read(int64_t row, const Draw& draw, const Tensor& out) const {
  if (load) return load(row, draw, out);
  const std::span<std::byte> bytes = out.bytes();
  std::memcpy(bytes.data(), values.data() + (row * bytes.size()), bytes.size());
}

Tensor Field::gather(std::span<const int64_t> rows, const Draw& draw) const {
  Tensor batch = recycled_tensor(batch_type(std::ssize(rows)));
  // Shuffled rows are in no cache. Asking for all of them first lets the memory work on many at once.
  constexpr size_t kLineBytes = 64;
  constexpr size_t kMostFetchedBytes = 1 << 10;
  const size_t row_bytes = batch_type(1).bytes();
  const size_t fetched_bytes = load ? 0 : std::min(row_bytes, kMostFetchedBytes);
  for (const int64_t row : rows) {
    for (size_t at = 0; at < fetched_bytes; at += kLineBytes)
      __builtin_prefetch(values.data() + (row * row_bytes) + at, 0, 2);
  }
  for (int64_t i = 0; i < std::ssize(rows); ++i) read(rows[i], draw, batch.rows(i, 1));
  return batch;
}

void Field::for_each_value(const std::function<void(double, int64_t)>& visit) const {
  const Tensor sample(batch_type(1));
  for (int64_t row = 0, count = sample.elements(); is_here() && row < samples(); ++row) {
    read(row, {}, sample);
    for (int64_t i = 0; i < count; ++i) visit(sample.at(i), row);
  }
}

void Field::check_values(ValueCheck check) const {
  if (is_supplied()) {
    checks_on_load->push_back(std::move(check));
  } else {
    for_each_value(check);
  }
}

uint64_t Field::checksum() const {
  Checksum sum = load ? Checksum().add(to_string(values.type())).add(std::to_string(loaded_checksum))
                      : Checksum().add(values);
  const uint64_t vocabulary = encoding.vocabulary();
  return vocabulary == 0 ? sum.value() : sum.add(std::to_string(vocabulary)).value();
}

const Field* Dataset::find(std::string_view name) const {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

Dataset take_rows(Dataset data, const Ints& rows) {
  const auto shared = std::make_shared<const Ints>(rows);
  if (!data.lengths.empty()) {
    Ints taken;
    for (const int64_t row : rows) taken.push_back(data.lengths[row]);
    data.lengths = std::move(taken);
  }
  if (!data.lacks_answer.empty()) {
    std::vector<bool> taken;
    for (const int64_t row : rows) taken.push_back(data.lacks_answer[row]);
    data.lacks_answer = std::move(taken);
  }
  for (Field& field : data.fields) {
    if (field.spellings) {
      Names taken;
      for (const int64_t row : rows) taken.push_back((*field.spellings)[row]);
      field.spellings = std::make_shared<const Names>(std::move(taken));
    }
    field.values = field.load ? Tensor(field.batch_type(std::ssize(rows)), nullptr) : field.gather(rows);
    if (!field.load) continue;
    field.load = [shared, whole = field.load](int64_t row, const Draw& draw, const Tensor& out) {
      whole((*shared)[row], draw, out);
    };
    if (field.fetch_rows) {
      field.fetch_rows = [shared, whole = field.fetch_rows](std::span<const int64_t> own, const Draw& draw) {
        Ints in_whole;
        for (const int64_t row : own) in_whole.push_back((*shared)[row]);
        whole(in_whole, draw);
      };
    }
    field.loaded_checksum =
        Checksum().add(std::to_string(field.loaded_checksum)).add(std::as_bytes(std::span(rows))).value();
  }
  return data;
}

Field joined(Field first, const Field& second) {
  const TensorType type = first.batch_type(first.samples() + second.samples());
  if (!first.load && !second.load) {
    const Tensor all(type);
    std::ranges::copy(second.values.bytes(), std::ranges::copy(first.values.bytes(), all.data()).out);
    first.values = all;
    return first;
  }
  first.loaded_checksum = Checksum().add(fmt::format("{} {}", first.checksum(), second.checksum())).value();
  first.load = [first, second](int64_t row, const Draw& draw, const Tensor& out) {
    row < first.samples() ? first.read(row, draw, out) : second.read(row - first.samples(), draw, out);
  };
  first.fetch_rows = nullptr;
  first.values = Tensor(type, nullptr);
  return first;
}

Field with_steps(Field field, const PictureSteps& steps) {
  if (steps.empty()) return field;
  const Shape shape = field.values.shape();
  if (shape.size() != 4)
    throw error(Code::shape, "{} takes [batch, channels, height, width], but '{}' is {}",
                picture_step_names().at(static_cast<size_t>(steps[0].kind)), field.name, to_string(shape));
  const Extent size = choose_view(steps, {shape[2], shape[3]}).size;
  const DType dtype = field.values.dtype();
  // Whole numbers, such as a mask's, pass through floats.
  const DType working = dtype == DType::u8 ? dtype : DType::f32;
  field.loaded_checksum = field.checksum();
  field.load = [stored = field, steps, working](int64_t row, const Draw& draw, const Tensor& out) {
    const Tensor planes = stored.gather({&row, 1}, draw).cast(working);
    const Tensor result = out.dtype() == working ? out : Tensor({working, out.shape()});
    render(choose_view(steps, {planes.shape()[2], planes.shape()[3]}, draw, row), planes, result);
    if (out.dtype() != working) std::ranges::copy(result.cast(out.dtype()).bytes(), out.data());
  };
  field.values = Tensor({dtype, {shape[0], shape[1], size.height, size.width}}, nullptr);
  field.encoding.steps = steps;
  return field;
}

Field with_channels_first(Field field) {
  const Shape shape = field.values.shape();
  field.loaded_checksum = field.checksum();
  field.load = [stored = field](int64_t row, const Draw& draw, const Tensor& out) {
    const Tensor sample = stored.gather({&row, 1}, draw);
    const int64_t channels = sample.shape()[3];
    const int64_t pixels = sample.elements() / channels;
    with_storage_type(sample.dtype(), [&]<typename T>(T /*zero*/) {
      const std::span<T> from = sample.values<T>();
      const std::span<T> to = out.values<T>();
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t pixel = 0; pixel < pixels; ++pixel)
          to[(channel * pixels) + pixel] = from[(pixel * channels) + channel];
      }
    });
  };
  field.values = Tensor({field.values.dtype(), {shape[0], shape[3], shape[1], shape[2]}}, nullptr);
  field.encoding.turns_channels = true;
  return field;
}

bool seems_channels_last(const Shape& shape) {
  constexpr int64_t kMostChannels = 4;
  return shape.size() == 4 && shape[1] > kMostChannels && shape[2] > kMostChannels &&
         shape[3] <= kMostChannels && shape[3] != 2;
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
        !field.pictures && !field.load)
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
