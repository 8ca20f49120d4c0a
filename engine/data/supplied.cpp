#include "baton/engine/data/supplied.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "baton/engine/base/checksum.h"
#include "baton/engine/data/reading.h"

namespace baton {
namespace {

/// A program makes all fields of a sample at once, but they are asked for one by one. So each thread keeps
/// the last sample that it has loaded.
class LastSamples {
 public:
  explicit LastSamples(SuppliedSamples source) : source_(std::move(source)) {}

  const std::vector<Tensor>& get(int64_t row, const Draw& draw) {
    Sample& sample = own_sample();
    if (sample.row == row && sample.draw == draw) return sample.values;
    while (sample.values.size() < source_.fields.size())
      sample.values.emplace_back(source_.fields[sample.values.size()].second);
    // If loading fails, the values are no longer those of the sample before.
    sample.row = -1;
    source_.load(row, Checksum().add(fmt::format("{} {} {}", draw.seed, draw.epoch, row)).value(),
                 sample.values);
    sample.row = row;
    sample.draw = draw;
    return sample.values;
  }

 private:
  struct Sample {
    int64_t row = -1;
    Draw draw;
    std::vector<Tensor> values;
  };

  Sample& own_sample() {
    const std::scoped_lock lock(mutex_);
    return by_thread_[std::this_thread::get_id()];
  }

  SuppliedSamples source_;
  std::mutex mutex_;
  std::map<std::thread::id, Sample> by_thread_;
};

/// Loading all samples before the first step could take hours.
uint64_t checksum_of_some(LastSamples& samples, int64_t count) {
  constexpr int64_t kMostSamples = 16;
  const int64_t taken = std::min(count, kMostSamples);
  Checksum sum;
  for (int64_t index = 0; index < taken; ++index) {
    for (const Tensor& value : samples.get(index * count / taken, {})) sum.add(value);
  }
  return sum.value();
}

}  // namespace

Dataset supplied_dataset(const std::string& name, const SuppliedSamples& samples,
                         const SourceLocation& where) {
  const auto last = std::make_shared<LastSamples>(samples);
  const uint64_t checksum = checksum_of_some(*last, samples.count);
  Dataset data;
  for (const auto& [field_name, sample_type] : samples.fields) {
    TensorType type = sample_type;
    type.shape.insert(type.shape.begin(), samples.count);
    const auto checks = std::make_shared<std::vector<ValueCheck>>();
    const auto load = [last, checks, index = data.fields.size()](int64_t row, const Draw& draw,
                                                                 const Tensor& out) {
      const Tensor& value = last->get(row, draw)[index];
      for (const ValueCheck& check : *checks) {
        for (int64_t at = 0, count = value.elements(); at < count; ++at) check(value.at(at), row);
      }
      std::ranges::copy(value.bytes(), out.data());
    };
    data.fields.push_back({.name = field_name,
                           .values = Tensor(type, nullptr),
                           .file = fmt::format("'{}' of the supplied data '{}'", field_name, name),
                           .where = where,
                           .load = load,
                           .loaded_checksum = checksum,
                           .checks_on_load = checks});
  }
  return data;
}

Dataset read_supplied(Setting& source, Reading& reading) {
  const Setting& name = source.at("supplied");
  const SuppliedSamples* found = reading.supplied(name.text());
  if (found == nullptr) {
    throw name
        .fault(Code::data, "the samples '{}' come from a program, and none supplies them here", name.text())
        .hint("only the program that began this run can resume or score it, as with baton.fit(resume=True)");
  }
  SuppliedSamples samples = *found;
  samples.count = std::min(samples.count, reading.limit);
  Dataset data = supplied_dataset(name.text(), samples, reading.where);
  for (Field& field : data.fields) {
    if (field.name == kLabelField) field.encoding.names = reading.settle_classes({});
  }
  return data;
}

}  // namespace baton
