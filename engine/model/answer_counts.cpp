#include "baton/engine/model/answer_counts.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/elementary.h"

namespace baton {
namespace {

/// The bins are evenly apart in log-odds up to this, so that they also tell apart answers that are nearly
/// sure.
constexpr double kFarthestLogOdds = 16;

double log_odds(double log_probability) {
  const double rest = 1 - elementary::exp(log_probability);
  return rest > 0 ? log_probability - elementary::log(rest) : kFarthestLogOdds;
}

int64_t bin_of(double odds, int64_t bins) {
  if (std::isnan(odds)) return 0;
  const double share = (std::clamp(odds / kFarthestLogOdds, -1.0, 1.0) + 1) / 2;
  return std::min(static_cast<int64_t>(share * static_cast<double>(bins)), bins - 1);
}

}  // namespace

int64_t AnswerCounts::bins() const {
  if (listed_scores == 0) return 0;
  return questions() == 1 ? 1024 : 256;
}

TensorType AnswerCounts::type() const {
  return {DType::i64, {(items_per_sample * classes * classes) + (questions() * 2 * bins())}};
}

std::span<int64_t> AnswerCounts::confusion(const Tensor& counts, int64_t item) const {
  return counts.values<int64_t>().subspan(item * classes * classes, classes * classes);
}

std::span<int64_t> AnswerCounts::histogram(const Tensor& counts, int64_t question, bool truth) const {
  const int64_t before = (2 * question) + (truth ? 1 : 0);
  return counts.values<int64_t>().subspan((items_per_sample * classes * classes) + (before * bins()), bins());
}

void AnswerCounts::add(const Tensor& answers, const Tensor& counts) const {
  BATON_CHECK(counts.type() == type() && answers.shape().size() == 2 &&
              answers.shape()[1] == 2 + listed_scores);
  const auto is_class = [&](float value) { return value >= 0 && value < static_cast<float>(classes); };
  for (int64_t place = 0; place < answers.shape()[0]; ++place) {
    const std::span<const float> row = answers.rows(place, 1).values<float>();
    if (row[0] < 0) continue;
    BATON_CHECK(is_class(row[0]) && is_class(row[1]));
    const auto label = static_cast<int64_t>(row[0]);
    const int64_t item = place % items_per_sample;
    ++confusion(counts, item)[(label * classes) + static_cast<int64_t>(row[1])];
    for (int64_t index = 0; index < listed_scores; ++index) {
      const double score = row[2 + index];
      if (classes == 2) {
        ++histogram(counts, item, label == 1)[bin_of(score, bins())];
      } else {
        ++histogram(counts, index, label == index)[bin_of(log_odds(score), bins())];
      }
    }
  }
}

}  // namespace baton
