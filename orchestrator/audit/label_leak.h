// How well the external errors at one cut tell the labels (Li and others, "Label leakage and protection in
// two-party split learning", 2022).
#pragma once

#include "baton/engine/base/tensor.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

class LabelLeak {
 public:
  /// `errors` is [samples, values]. From these samples it learns each class's direction.
  void learn(const Tensor& errors, const Ints& labels);
  void test(const Tensor& errors, const Ints& labels);
  /// The AUC of telling one class from the rest, as a mean over the classes: by an error's norm, and by its
  /// direction. Null unless two classes have been tested.
  Json figures() const;

 private:
  /// By class: the sum of its errors, each with a length of 1.
  std::map<int64_t, std::vector<float>> directions_;
  /// Of the tested samples.
  Ints labels_;
  std::vector<float> norms_;
  std::map<int64_t, std::vector<float>> likeness_;
};

}  // namespace baton
