#include "baton/orchestrator/audit/ridge.h"

#include <Eigen/Cholesky>
#include <limits>

#include "baton/engine/graph/evaluate.h"
#include "baton/engine/graph/primitive.h"
#include "baton/orchestrator/audit/as_matrix.h"

namespace baton {
namespace {

void add_to(Tensor& sum, const Tensor& more) {
  if (sum.defined()) {
    as_matrix(sum) += as_matrix(more);
  } else {
    sum = more;
  }
}

}  // namespace

Tensor matrix_product(const Tensor& a, bool transposes_a, const Tensor& b, bool transposes_b) {
  return evaluate(find_primitive("MatMul"),
                  {{"transpose_a", int64_t{transposes_a}}, {"transpose_b", int64_t{transposes_b}}},
                  {a, b})[0];
}

Tensor Ridge::centred(const Tensor& features) const {
  const int64_t count = std::ssize(means_);
  const Tensor result({DType::f32, {features.shape()[0], count + 1}});
  as_matrix(result).leftCols(count) = as_matrix(features).rowwise() - as_row(means_);
  as_matrix(result).col(count).setOnes();
  return result;
}

void Ridge::add(const Tensor& features, const Tensor& targets, bool is_held_out) {
  if (means_.empty()) {
    const Eigen::RowVectorXf means = as_matrix(features).colwise().mean();
    means_.assign(means.begin(), means.end());
  }
  const Tensor rows = centred(features);
  Moments& moments = moments_.at(is_held_out ? 1 : 0);
  add_to(moments.squares, matrix_product(rows, true, rows, false));
  add_to(moments.products, matrix_product(rows, true, targets, false));
}

void Ridge::solve() {
  const auto& [fitted, held_out] = moments_;
  // Each feature is penalised by its own scale. The second term is for those that hardly ever vary.
  Eigen::VectorXf scales = as_matrix(fitted.squares).diagonal();
  const int64_t count = scales.size() - 1;
  scales.array() += (0.01F * scales.head(count).mean()) + std::numeric_limits<float>::epsilon();
  scales[count] = 0;
  double least = std::numeric_limits<double>::infinity();
  for (const float penalty : {1e-4F, 3e-3F, 0.1F, 3.0F}) {
    Eigen::MatrixXf system = as_matrix(fitted.squares);
    system.diagonal() += penalty * scales;
    const Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>> factors(system);
    if (factors.info() != Eigen::Success) continue;
    const Tensor weights(fitted.products.type());
    as_matrix(weights) = factors.solve(as_matrix(fitted.products));
    // The squared error of the rows that are held out, less a constant.
    const Tensor through = matrix_product(held_out.squares, false, weights, false);
    const double loss = as_matrix(weights)
                            .cwiseProduct(as_matrix(through) - (2 * as_matrix(held_out.products)))
                            .cast<double>()
                            .sum();
    if (loss >= least || !std::isfinite(loss)) continue;
    least = loss;
    weights_ = weights;
  }
  if (!weights_.defined())
    throw error(Code::data, "no decoder can be fitted, since some values are not finite");
  moments_ = {};
}

Tensor Ridge::predict(const Tensor& features) const {
  return matrix_product(centred(features), false, weights_, false);
}

}  // namespace baton
