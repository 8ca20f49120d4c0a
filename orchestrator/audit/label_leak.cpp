#include "baton/orchestrator/audit/label_leak.h"

#include <Eigen/Core>
#include <nlohmann/json.hpp>

#include "baton/engine/model/class_scores.h"

namespace baton {
namespace {

/// Each takes as much memory as a sample's error.
constexpr size_t kMostClasses = 100;

Eigen::Map<Eigen::VectorXf> as_vector(std::span<float> values) { return {values.data(), std::ssize(values)}; }

}  // namespace

void LabelLeak::learn(const Tensor& errors, const Ints& labels) {
  for (int64_t at = 0; at < std::ssize(labels); ++at) {
    if (labels[at] < 0 || (directions_.size() == kMostClasses && !directions_.contains(labels[at]))) continue;
    std::vector<float>& direction = directions_[labels[at]];
    direction.resize(errors.shape()[1]);
    as_vector(direction) += as_vector(errors.rows(at, 1).values<float>()).stableNormalized();
  }
}

void LabelLeak::test(const Tensor& errors, const Ints& labels) {
  for (int64_t at = 0; at < std::ssize(labels); ++at) {
    if (labels[at] < 0) continue;
    const auto sample = as_vector(errors.rows(at, 1).values<float>());
    labels_.push_back(labels[at]);
    norms_.push_back(sample.stableNorm());
    const Eigen::VectorXf unit = sample.stableNormalized();
    for (auto& [label, direction] : directions_) likeness_[label].push_back(unit.dot(as_vector(direction)));
  }
}

Json LabelLeak::figures() const {
  double by_norm = 0;
  double by_direction = 0;
  double classes = 0;
  for (const auto& [label, likeness] : likeness_) {
    std::array<std::vector<float>, 2> norms;
    std::array<std::vector<float>, 2> directions;
    for (size_t at = 0; at < labels_.size(); ++at) {
      const size_t is_of_class = labels_[at] == label ? 1 : 0;
      norms.at(is_of_class).push_back(norms_[at]);
      directions.at(is_of_class).push_back(likeness[at]);
    }
    if (norms[0].empty() || norms[1].empty()) continue;
    // A small norm may tell a class as well as a large one.
    const double area = area_under_curve(norms[0], norms[1]);
    by_norm += std::max(area, 1 - area);
    by_direction += area_under_curve(directions[0], directions[1]);
    ++classes;
  }
  if (classes == 0) return nullptr;
  return {{"auc_by_norm", by_norm / classes}, {"auc_by_direction", by_direction / classes}};
}

}  // namespace baton
