#include "baton/protocol/privacy/masked_weights.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "baton/engine/base/reference.h"

namespace baton {
namespace {

/// The largest sum is then 2^30, which leaves room for each client's rounding.
constexpr double kLevelsOfOne = 0x1p27;

void for_blocks_of_words(const Tensor& tensor, const std::function<void(int64_t first, size_t size)>& take) {
  for (int64_t first = 0; first < tensor.elements(); first += Masks::kBlockWords)
    take(first, static_cast<size_t>(std::min(Masks::kBlockWords, tensor.elements() - first)));
}

std::vector<float> change_of(const TurnWeights& turn, const std::string& name, int64_t first, size_t size) {
  std::vector<float> before(size);
  std::vector<float> change(size);
  read_floats(turn.first_parameters.at(name), first, before);
  read_floats(turn.parameters.at(name), first, change);
  std::ranges::transform(change, before, change.begin(), std::minus{});
  return change;
}

double share_within_norm(const TurnWeights& turn, double clip_norm) {
  if (clip_norm <= 0) return 1;
  double squares = 0;
  for (const auto& entry : turn.parameters) {
    for_blocks_of_words(entry.second, [&](int64_t first, size_t size) {
      for (const double change : change_of(turn, entry.first, first, size)) squares += change * change;
    });
  }
  return clip_norm / std::max(clip_norm, std::sqrt(squares));
}

}  // namespace

TensorType masked_type(const TensorType& parameter) {
  return {DType::u8, {parameter.elements() * int64_t{sizeof(std::uint32_t)}}};
}

size_t hidden_bytes_for(const TensorMap& statistics) {
  size_t numbers = 1;
  for (const auto& entry : statistics) numbers += static_cast<size_t>(entry.second.elements());
  return Masks::hidden_bytes(numbers);
}

MaskedWeights mask_weights(const TurnWeights& turn, const SumStep& step, const Masks& masks,
                           const Spool& spool) {
  BATON_CHECK(step.weight >= 0 && step.weight <= 1);
  const double kept = share_within_norm(turn, step.clip_norm);
  const double levels = step.weight * kLevelsOfOne;
  // Rounding away from 0 could take the change past its norm.
  const double half = step.clip_norm > 0 ? 0 : 0.5;
  MaskedWeights masked;
  int64_t clipped_values = 0;
  for (const auto& entry : turn.parameters) {
    const Tensor& words = masked.changes[entry.first] = spool.allocate(masked_type(entry.second.type()));
    for_blocks_of_words(entry.second, [&](int64_t first, size_t size) {
      const std::vector<float> change = change_of(turn, entry.first, first, size);
      std::vector<std::uint32_t> block(size);
      for (size_t i = 0; i < size; ++i) {
        const double whole = change[i] * kept;
        const double magnitude = std::min(kLargestChange, std::abs(whole));
        clipped_values += std::abs(whole) > kLargestChange ? 1 : 0;
        block[i] = static_cast<std::uint32_t>(
            static_cast<std::int32_t>(std::copysign((magnitude * levels) + half, whole)));
      }
      masks.apply(entry.first, first, block);
      words.write(first * sizeof(std::uint32_t), std::as_bytes(std::span(block)));
    });
  }
  std::vector<WideNumber> numbers = {WideNumber().add(static_cast<double>(clipped_values))};
  for (const auto& entry : turn.statistics) {
    const Tensor on_host = entry.second.moved_to(nullptr);
    for (const float value : on_host.values<float>()) numbers.emplace_back().add_product(value, step.weight);
  }
  masked.hidden = masks.hide(numbers);
  return masked;
}

UnmaskedMean unmask_mean(const MaskedRound& round, const Spool& spool) {
  const Masks masks = round.transcript.remaining_masks();
  const std::vector<WideNumber> numbers = round.transcript.numbers(masks);
  BATON_CHECK(Masks::hidden_bytes(numbers.size()) == hidden_bytes_for(round.statistics));
  auto number = numbers.begin();
  UnmaskedMean mean{.clipped_values = convert_element<int64_t>((number++)->value())};
  for (const auto& [name, statistic] : round.statistics) {
    const Tensor& result = mean.weights[name] = Tensor(statistic.type());
    for (float& value : result.values<float>())
      value = static_cast<float>((number++)->value() / round.weight);
  }
  const double step = 1 / (kLevelsOfOne * round.weight);
  for (const auto& entry : round.parameters) {
    const Tensor& result = mean.weights[entry.first] = spool.allocate(entry.second.type());
    for_blocks_of_words(entry.second, [&](int64_t first, size_t size) {
      std::vector<std::uint32_t> sums(size);
      std::vector<std::uint32_t> words(size);
      for (const TensorMap& changes : round.changes) {
        changes.at(entry.first).read(first * sizeof(std::uint32_t), std::as_writable_bytes(std::span(words)));
        std::ranges::transform(sums, words, sums.begin(), std::plus{});
      }
      masks.apply(entry.first, first, sums);
      std::vector<float> values(size);
      read_floats(entry.second, first, values);
      for (size_t i = 0; i < size; ++i)
        values[i] = static_cast<float>(values[i] + (static_cast<std::int32_t>(sums[i]) * step));
      result.write(first * sizeof(float), std::as_bytes(std::span(values)));
    });
  }
  return mean;
}

}  // namespace baton
