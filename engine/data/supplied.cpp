#include "baton/engine/data/supplied.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "baton/engine/base/checksum.h"
#include "baton/engine/data/reading.h"

namespace baton {
namespace {

TensorType with_rows(TensorType sample, int64_t rows) {
  sample.shape.insert(sample.shape.begin(), rows);
  return sample;
}

/// A program makes all fields of several samples at once, but they are asked for one by one. So each thread
/// keeps the last samples that it has fetched.
class LastSamples {
 public:
  explicit LastSamples(SuppliedSamples source) : source_(std::move(source)) {}

  size_t fields() const { return source_.fields.size(); }

  void fetch(std::span<const int64_t> rows, const Draw& draw) {
    // If loading fails, it keeps none.
    Fetched& own = of_this_thread() = {.draw = draw};
    std::vector<uint64_t> seeds;
    for (const int64_t row : rows)
      seeds.push_back(Checksum().add(fmt::format("{} {} {}", draw.seed, draw.epoch, row)).value());
    for (const auto& entry : source_.fields)
      own.values.emplace_back(with_rows(entry.second, std::ssize(rows)));
    source_.load(rows, seeds, own.values);
    own.rows.assign(rows.begin(), rows.end());
  }

  /// With an axis for the one sample.
  Tensor get(size_t field, int64_t row, const Draw& draw) {
    const Fetched& own = of_this_thread();
    if (own.draw != draw || std::ranges::find(own.rows, row) == own.rows.end()) fetch({&row, 1}, draw);
    return own.values[field].rows(std::ranges::find(own.rows, row) - own.rows.begin(), 1);
  }

 private:
  struct Fetched {
    Ints rows;
    Draw draw;
    std::vector<Tensor> values;
  };

  Fetched& of_this_thread() {
    const std::scoped_lock lock(mutex_);
    return by_thread_[std::this_thread::get_id()];
  }

  SuppliedSamples source_;
  std::mutex mutex_;
  std::map<std::thread::id, Fetched> by_thread_;
};

/// Loading all samples before the first step could take hours.
uint64_t checksum_of_some(LastSamples& samples, int64_t count) {
  constexpr int64_t kMostSamples = 16;
  const int64_t taken = std::min(count, kMostSamples);
  Checksum sum;
  for (int64_t index = 0; index < taken; ++index) {
    for (size_t field = 0; field < samples.fields(); ++field) {
      const Tensor value = samples.get(field, index * count / taken, {});
      sum.add(value.reshaped({value.shape().begin() + 1, value.shape().end()}));
    }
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
    const auto checks = std::make_shared<std::vector<ValueCheck>>();
    const auto load = [last, checks, index = data.fields.size()](int64_t row, const Draw& draw,
                                                                 const Tensor& out) {
      const Tensor value = last->get(index, row, draw);
      for (const ValueCheck& check : *checks) {
        for (int64_t at = 0, count = value.elements(); at < count; ++at) check(value.at(at), row);
      }
      std::ranges::copy(value.bytes(), out.data());
    };
    data.fields.push_back({.name = field_name,
                           .values = Tensor(with_rows(sample_type, samples.count), nullptr),
                           .file = fmt::format("'{}' of the supplied data '{}'", field_name, name),
                           .where = where,
                           .load = load,
                           .loaded_checksum = checksum,
                           .checks_on_load = checks,
                           .fetch_rows = std::bind_front(&LastSamples::fetch, last)});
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
