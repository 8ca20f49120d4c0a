// The multibox loss, the boxes that a detector finds, and their average precision.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

void read_multibox(Loss& loss, Setting& setting, Names& keys);
void fit_multibox(Loss& loss, const TensorType& prediction, const TensorType& target);
/// The sum over the pictures, each divided by its number of positive priors.
Value multibox_sum(const Loss& loss, const LossInputs& inputs);

inline constexpr int64_t kMostFound = 100;
/// [batch, kMostFound, kBoxWidth].
Value found_boxes(const Value& prediction);
/// Those of the primitive that finds them.
Attributes detection_attributes();

/// At an overlap of 0.5, interpolated at 101 points of recall, as COCO's own tools have it.
class AveragePrecision {
 public:
  /// One picture's rows, the found ones best first.
  void add(std::span<const float> found, std::span<const float> truth);
  /// For each class that has a true box.
  std::map<int64_t, double> by_class() const;

 private:
  struct Tally {
    int64_t boxes = 0;
    /// Scores, and whether each was right.
    std::vector<std::pair<float, bool>> answers;
  };

  std::map<int64_t, Tally> classes_;
};

}  // namespace baton
