// Sources that are arrays already: IDX, NPY and NPZ files, and CIFAR's records.
#include <algorithm>
#include <cmath>
#include <sstream>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/data/reading.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

/// Goes over values that stay on disk, a block at a time.
uint64_t checksum_on_disk(const ArrayFile& array) {
  constexpr int64_t kBlock = 1 << 18;
  const Tensor block({array.values.dtype(), {kBlock}});
  Checksum sum;
  for (int64_t first = 0, count = array.values.elements(); first < count; first += kBlock) {
    const Tensor part = block.rows(0, std::min(kBlock, count - first));
    array.read(first, part);
    sum.add(part.bytes());
  }
  return sum.value();
}

void warn_of_non_finite(const Field& field, const Reading& reading) {
  if (field.values.dtype() != DType::f32) return;
  const Tensor sample(field.batch_type(1));
  const auto values = sample.values<float>();
  for (int64_t row = 0; row < field.samples(); ++row) {
    field.read(row, {}, sample);
    const auto found = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
    if (found != values.end())
      return reading.warn(fmt::format("{} holds {} in sample {}; a step with such a sample is skipped",
                                      field.file.string(), *found, row));
  }
}

Dataset limited(Dataset data, int64_t limit) {
  const int64_t samples = std::min(limit, data.samples());
  for (Field& field : data.fields)
    field.values = field.load ? Tensor(field.batch_type(samples), nullptr) : field.values.rows(0, samples);
  return data;
}

/// CIFAR's archives have them beside the records, one on each line.
Names cifar_names(const std::filesystem::path& file, Reading& reading) {
  std::istringstream lines;
  try {
    lines.str(reading.read_text(reading.locate(file), 1 << 16));
  } catch (const Error&) {
    return {};
  }
  Names names;
  for (std::string line; std::getline(lines, line);) {
    if (!trimmed(line).empty()) names.emplace_back(trimmed(line));
  }
  return names;
}

}  // namespace

Field read_array_field(const std::string& field, const std::string& name, const Reading& reading) {
  const size_t colon = name.rfind(':');
  const bool picks = colon != std::string::npos && std::string_view(name).substr(0, colon).ends_with(".npz");
  const std::filesystem::path file = reading.locate(picks ? name.substr(0, colon) : name);
  const ArrayFile array =
      read_array(file, {picks ? name.substr(colon + 1) : field, picks, reading.memory_bytes});
  Field read{field, array.values, array.pictures,
             file.extension() == ".npz" ? fmt::format("{}:{}", file.string(), array.member) : file.string(),
             reading.where};
  if (read.values.shape().empty() || read.batch_type(1).elements() == 0)
    throw error(Code::data, "{} holds no samples: its shape is {}", file.string(),
                to_string(read.values.shape()));
  if (!array.read) return read;
  read.loaded_checksum = checksum_on_disk(array);
  read.load = [array](int64_t row, const Draw& /*draw*/, const Tensor& out) {
    array.read(row * (array.values.elements() / array.values.shape()[0]), out);
  };
  return read;
}

Dataset read_arrays(Setting& source, Reading& reading) {
  Setting& arrays = source.at("arrays");
  if (arrays.entries().empty()) throw arrays.fault(Code::value, "'arrays' names no file");
  Dataset data;
  for (const Setting& entry : arrays.entries()) {
    reading.where = entry.where();
    const Field& field = data.fields.emplace_back(read_array_field(entry.key(), entry.text(), reading));
    if (field.samples() != data.samples()) {
      throw entry.fault(Code::data, "{} has {} samples, of shape {}, but {} has {}, of shape {}",
                        field.file.string(), field.samples(), to_string(field.values.shape()),
                        data.fields[0].file.string(), data.samples(),
                        to_string(data.fields[0].values.shape()));
    }
  }
  data = limited(data, reading.limit);
  const Setting* order = source.find("channels");
  for (Field& field : data.fields) {
    reading.where = field.where;
    warn_of_non_finite(field, reading);
    if (field.name == kLabelField) field.encoding.names = reading.settle_classes({});
    const Encoding* known = reading.trained == nullptr ? nullptr : reading.known(field.name);
    const bool turns = order == nullptr ? known != nullptr && known->turns_channels
                                        : order->choice({"first", "last"}) == "last";
    if (turns && field.values.shape().size() == 4) field = with_channels_first(field);
  }
  return data;
}

Dataset read_cifar(Setting& source, Reading& reading) {
  constexpr int64_t kPictureBytes = 3 * 32 * 32;
  const bool is_ten = source.find("cifar10") != nullptr;
  const bool is_fine = !is_ten && source.get("label", "fine").choice({"fine", "coarse"}) == "fine";
  const int64_t classes = is_ten ? 10 : (is_fine ? 100 : 20);
  const int64_t record = kPictureBytes + (is_ten ? 1 : 2);
  Setting& files = source.at(is_ten ? "cifar10" : "cifar100");
  Dataset data;
  for (const Setting& name : files.is_scalar() ? std::list{files} : files.items()) {
    const InputFile file(reading.locate(name.text()));
    const auto count = static_cast<int64_t>(file.size()) / record;
    if (file.size() % record != 0)
      throw name
          .fault(Code::data, "{} has {} bytes, which is no whole number of {}-byte records",
                 file.path().string(), file.size(), record)
          .hint("take the binary version of the data set, unpacked");
    Field pictures{kInputField, Tensor({DType::u8, {count, 3, 32, 32}}), true, file.path(), name.where()};
    Field labels{kLabelField, Tensor({DType::u8, {count}}), false, file.path(), name.where()};
    for (int64_t row = 0; row < count; ++row) {
      file.read((row * record) + (is_fine ? 1 : 0), labels.values.rows(row, 1).bytes());
      file.read(((row + 1) * record) - kPictureBytes, pictures.values.rows(row, 1).bytes());
      if (labels.values.at(row) >= static_cast<double>(classes))
        throw reading.discreet(name.fault(Code::data,
                                          "{} has the label {} in record {}, but there are {} classes",
                                          file.path().string(), labels.values.at(row), row + 1, classes));
    }
    const char* names =
        is_ten ? "batches.meta.txt" : (is_fine ? "fine_label_names.txt" : "coarse_label_names.txt");
    labels.encoding.names =
        reading.classes.empty()
            ? cifar_names(std::filesystem::path(name.text()).replace_filename(names), reading)
            : reading.classes;
    data.fields = data.fields.empty()
                      ? std::vector{pictures, labels}
                      : std::vector{joined(data.fields[0], pictures), joined(data.fields[1], labels)};
  }
  if (data.fields.empty()) throw files.fault(Code::value, "'{}' names no file", files.key());
  return limited(data, reading.limit);
}

}  // namespace baton
