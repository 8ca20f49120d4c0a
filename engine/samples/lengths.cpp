#include "baton/engine/samples/lengths.h"

#include <algorithm>
#include <set>

#include "baton/engine/base/elementary.h"

namespace baton {

Ints rounded_lengths(Ints lengths, int64_t width) {
  for (int64_t& length : lengths) length = std::min(width, ceil_div(length, kLengthStep) * kLengthStep);
  return lengths;
}

Ints choose_buckets(const Ints& lengths, int64_t batch_size, int64_t most_buckets) {
  // For each length, the chance that no row of a batch is longer.
  std::map<int64_t, double> fitting;
  for (const int64_t length : lengths) ++fitting[length];
  double rows = 0;
  for (auto& [length, chance] : fitting) {
    rows += chance;
    chance = elementary::whole_power(rows / static_cast<double>(lengths.size()), batch_size);
  }
  std::set<int64_t> buckets = {fitting.rbegin()->first};
  // A bucket takes a graph's memory, so it must save at least this share of the longest.
  constexpr double kLeastSaving = 0.02;
  while (std::ssize(buckets) < most_buckets) {
    std::pair<double, int64_t> best = {kLeastSaving * static_cast<double>(*buckets.rbegin()), 0};
    for (const auto& [length, chance] : fitting) {
      const auto above = buckets.lower_bound(length);
      const double taken = chance - (above == buckets.begin() ? 0 : fitting.at(*std::prev(above)));
      best = std::max(best, {taken * static_cast<double>(*above - length), length});
    }
    if (best.second == 0) break;
    buckets.insert(best.second);
  }
  return {buckets.rbegin(), buckets.rend()};
}

Tensor cut_to_length(const Tensor& values, int64_t length, const Dataset& data,
                     std::span<const int64_t> rows) {
  BATON_CHECK(values.shape().size() == 2 && length <= values.shape()[1] && !data.lengths.empty());
  Tensor cut({values.dtype(), {std::ssize(rows), length}});
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    BATON_CHECK(data.lengths.at(rows[row]) <= length);
    values.rows(row, 1).read(0, cut.rows(row, 1).bytes());
  }
  return cut;
}

// A token's label is the next token, so the first label of an answer stands with the last token of its
// prompt.
int64_t prompt_length(std::span<const int64_t> labels) {
  int64_t length = std::ssize(labels);
  while (length > 1 && labels[length - 1] == kNoLabel) --length;
  while (length > 1 && labels[length - 2] != kNoLabel) --length;
  return length;
}

int64_t count_tokens(const Dataset& data, std::span<const int64_t> rows) {
  const Field* input = data.find(kInputField);
  if (input == nullptr || input->values.dtype() != DType::i64 || input->values.shape().size() != 2) return 0;
  if (!input->is_padded()) return std::ssize(rows) * input->values.shape()[1];
  int64_t count = 0;
  // An owner counts its own.
  for (const int64_t row : rows) count += data.lengths.empty() ? 0 : data.lengths.at(row);
  return count;
}

}  // namespace baton
