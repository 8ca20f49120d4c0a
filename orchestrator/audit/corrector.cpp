#include "baton/orchestrator/audit/corrector.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/random.h"
#include "baton/engine/layers/layers.h"
#include "baton/orchestrator/audit/as_matrix.h"

namespace baton {
namespace {

/// These keep a network within some seconds and 32 MiB.
constexpr std::array<int64_t, 2> kMostValues = {7 << 20, 1 << 20};
constexpr int64_t kTrainingProducts = 15'000'000'000;
constexpr int64_t kMostSteps = 2000;
constexpr int64_t kUnits = 256;
constexpr int64_t kBatch = 64;
/// How often the rows that are held out judge it.
constexpr int64_t kLooks = 10;
constexpr double kRate = 2e-3;

Module make_network(int64_t features, int64_t targets) {
  const Setting hidden = Setting::map({{"type", "dense"}, {"units", kUnits}});
  Setting layers =
      Setting::list({hidden, "relu", hidden, "relu", Setting::map({{"type", "dense"}, {"units", targets}})});
  return Module(build_model(layers, {{{"input", {DType::f32, {kBatch, features}}}}}),
                {.backend = "cpu", .optimizer = {.kind = Optimizer::Kind::adam}, .input_gradients = false});
}

}  // namespace

void Corrector::add(const Tensor& features, const Tensor& targets, bool is_held_out) {
  features_ = features.shape()[1];
  targets_ = targets.shape()[1];
  Rows& rows = rows_.at(is_held_out ? 1 : 0);
  const int64_t room = std::max<int64_t>(kMostValues.at(is_held_out ? 1 : 0) / (features_ + targets_), 1);
  const int64_t count = std::min(features.shape()[0], room - (std::ssize(rows.targets) / targets_));
  std::ranges::copy(features.values<float>().first(count * features_), std::back_inserter(rows.features));
  std::ranges::copy(targets.values<float>().first(count * targets_), std::back_inserter(rows.targets));
}

Tensor Corrector::standardized(const Tensor& features) const {
  const Tensor result(features.type());
  as_matrix(result) = (as_matrix(features).rowwise() - as_row(means_)) * as_row(scales_).asDiagonal();
  return result;
}

Tensor Corrector::infer(const Tensor& standardized) const {
  return network_->forward({{"input", standardized}}, Mode::evaluation).begin()->second;
}

void Corrector::train(const Ridge& linear) {
  std::array<Tensor, 2> inputs;
  std::array<Tensor, 2> unexplained;
  for (size_t kind = 0; kind < 2; ++kind) {
    const Rows rows = std::exchange(rows_.at(kind), {});
    const int64_t count = std::ssize(rows.targets) / targets_;
    inputs.at(kind) = Tensor::floats({count, features_}, rows.features);
    unexplained.at(kind) = Tensor::floats({count, targets_}, rows.targets);
    as_matrix(unexplained.at(kind)) -= as_matrix(linear.predict(inputs.at(kind)));
  }
  const int64_t count = inputs[0].shape()[0];
  const Eigen::RowVectorXf means = as_matrix(inputs[0]).colwise().mean();
  const Eigen::ArrayXXf variances =
      (as_matrix(inputs[0]).rowwise() - means).array().square().colwise().mean();
  const Eigen::RowVectorXf scales = (variances + (0.01F * variances.mean())).rsqrt();
  deviation_ = std::sqrt(as_matrix(unexplained[0]).array().square().mean());
  if (deviation_ == 0 || !scales.allFinite()) return;
  means_.assign(means.begin(), means.end());
  scales_.assign(scales.begin(), scales.end());
  for (Tensor& one : inputs) one = standardized(one);
  for (const Tensor& one : unexplained) as_matrix(one) /= deviation_;

  network_ = std::make_unique<Module>(make_network(features_, targets_));
  const int64_t products = 3 * kBatch * kUnits * (features_ + kUnits + targets_);
  const int64_t between =
      std::max<int64_t>(std::min({kTrainingProducts / products, kMostSteps, count}) / kLooks, 1);
  // A gain within chance counts for nothing.
  double least = 0.98 * as_matrix(unexplained[1]).squaredNorm();
  TensorMap best;
  const Tensor batch({DType::f32, {kBatch, features_}});
  const Tensor errors({DType::f32, {kBatch, targets_}});
  const Ints order = RandomStream(0, "rows").permutation(count);
  for (int64_t step = 0; step < between * kLooks; ++step) {
    for (int64_t at = 0; at < kBatch; ++at) {
      const int64_t row = order[((step * kBatch) + at) % count];
      as_matrix(batch).row(at) = as_matrix(inputs[0]).row(row);
      as_matrix(errors).row(at) = as_matrix(unexplained[0]).row(row);
    }
    const auto [output, given] = *network_->forward({{"input", batch}}).begin();
    as_matrix(errors) = (as_matrix(given) - as_matrix(errors)) / kBatch;
    network_->backward({{output, errors}});
    network_->update(kRate * (1 - (static_cast<double>(step) / static_cast<double>(between * kLooks))));
    if ((step + 1) % between != 0) continue;
    const double loss = (as_matrix(infer(inputs[1])) - as_matrix(unexplained[1])).squaredNorm();
    if (loss < least) std::tie(least, best) = std::pair(loss, network_->save());
  }
  // A new one has no room for training.
  network_ = best.empty() ? nullptr : std::make_unique<Module>(make_network(features_, targets_));
  if (network_) network_->restore(best);
}

void Corrector::correct(const Tensor& features, const Tensor& predicted) const {
  if (network_) as_matrix(predicted) += deviation_ * as_matrix(infer(standardized(features)));
}

}  // namespace baton
