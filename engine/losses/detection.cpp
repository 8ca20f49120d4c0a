#include "baton/engine/losses/detection.h"

#include <numeric>
#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/boxes.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

constexpr float kOverlap = 0.5F;

BoxKind kind_of(const float* box) {
  return box[1] == 0 ? BoxKind::plain : (box[1] == 1 ? BoxKind::difficult : BoxKind::crowd);
}

/// The free true box that fits best: a plain one if any will do.
std::optional<size_t> best_match(const float* found, std::span<const float> truth,
                                 const std::vector<bool>& taken) {
  const std::array<double, 4> own = {found[2], found[3], found[4], found[5]};
  for (const bool is_plain : {true, false}) {
    std::optional<size_t> best;
    double most = kOverlap;
    for (size_t index = 0; index < taken.size(); ++index) {
      const float* box = &truth[index * kBoxWidth];
      if (box[0] != found[0] || taken[index] || (kind_of(box) == BoxKind::plain) != is_plain) continue;
      const std::array<double, 4> other = {box[2], box[3], box[4], box[5]};
      const double overlap = kind_of(box) == BoxKind::crowd
                                 ? shared_area(own.data(), other.data()) / box_area(own.data())
                                 : box_overlap(own.data(), other.data());
      if (overlap >= most) std::tie(most, best) = std::pair{overlap, index};
    }
    if (best) return best;
  }
  return std::nullopt;
}

}  // namespace

void read_multibox(Loss& loss, Setting& setting, Names& keys) {
  keys.insert(keys.end(), {"overlap", "negative_ratio"});
  loss.options = MultiboxOptions{
      .overlap = static_cast<float>(setting.get("overlap", 0.5).number(kFraction)),
      .negative_ratio = static_cast<float>(setting.get("negative_ratio", 3).number({.low = 0, .high = 1e4}))};
}

void fit_multibox(Loss& loss, const TensorType& prediction, const TensorType& target) {
  // The primitive's shape rule throws if the two do not fit.
  find_primitive("MultiboxTarget").infer({{prediction, target}, {}});
  loss.items_per_sample = 1;
  std::get<MultiboxOptions>(loss.options).classes = prediction.shape[2] - kPriorTail - 1;
}

Value multibox_sum(const Loss& loss, const LossInputs& inputs) {
  const auto& options = std::get<MultiboxOptions>(loss.options);
  const Value& prediction = inputs.prediction;
  const Value& boxes = inputs.target[0];
  Builder& builder = prediction.builder();
  const int64_t scores = prediction.dim(2) - kPriorTail;
  const int64_t rows = prediction.dim(0) * prediction.dim(1);
  const Values targets = builder.add("MultiboxTarget", {builder.add("StopGradient", {prediction})[0], boxes},
                                     {{"overlap", options.overlap}, {"negatives", options.negative_ratio}});
  const Value& labels = targets[0];
  const Value entropy = builder.add(
      "CrossEntropy",
      {ops::reshape(ops::narrow(prediction, 2, 0, scores), {rows, scores}), ops::reshape(labels, {rows})},
      {{"ignore", int64_t{-1}}, {"smoothing", 0.0F}})[0];
  const Value distance = ops::abs(ops::narrow(prediction, 2, scores, 4) - targets[1]);
  const Value near = ops::clip(distance, 0, 1);
  const Value smooth = ops::reshape(ops::sum(near * (distance - (near / 2)), {2}), labels.shape());
  const Value each = ops::reshape(entropy, labels.shape()) +
                     ops::where(ops::less(ops::scalar(labels, 0), labels), smooth, ops::scalar(smooth, 0));
  return ops::sum_to(ops::reshape(each * targets[2], {rows}), {});
}

Value found_boxes(const Value& prediction) {
  return prediction.builder().add("MultiboxDetection", {prediction}, detection_attributes())[0];
}

Attributes detection_attributes() {
  return {{"most", kMostFound}, {"least_score", 0.01F}, {"overlap", kOverlap}};
}

void AveragePrecision::add(std::span<const float> found, std::span<const float> truth) {
  for (size_t at = 0; at < truth.size(); at += kBoxWidth) {
    if (truth[at] >= 0 && kind_of(&truth[at]) == BoxKind::plain)
      ++classes_[convert_element<int64_t>(truth[at])].boxes;
  }
  std::vector<bool> taken(truth.size() / kBoxWidth);
  for (size_t at = 0; at < found.size() && found[at] >= 0 && found[at + 1] >= 0; at += kBoxWidth) {
    const std::optional<size_t> match = best_match(&found[at], truth, taken);
    const BoxKind kind = match ? kind_of(&truth[*match * kBoxWidth]) : BoxKind::plain;
    if (match) taken[*match] = kind != BoxKind::crowd;
    if (kind == BoxKind::plain)
      classes_[convert_element<int64_t>(found[at])].answers.emplace_back(found[at + 1], match.has_value());
  }
}

std::map<int64_t, double> AveragePrecision::by_class() const {
  constexpr int kPoints = 101;
  std::map<int64_t, double> precisions;
  for (auto [label, tally] : classes_) {
    if (tally.boxes == 0) continue;
    std::ranges::stable_sort(tally.answers, std::greater{}, &std::pair<float, bool>::first);
    std::array<double, kPoints> best{};
    double right = 0;
    for (size_t index = 0; index < tally.answers.size(); ++index) {
      if (!tally.answers[index].second) continue;
      const double recall = ++right / static_cast<double>(tally.boxes);
      for (int point = 0; point < kPoints && point * 0.01 <= recall; ++point)
        best.at(point) = std::max(best.at(point), right / static_cast<double>(index + 1));
    }
    precisions[label] = std::accumulate(best.begin(), best.end(), 0.0) / kPoints;
  }
  return precisions;
}

}  // namespace baton
