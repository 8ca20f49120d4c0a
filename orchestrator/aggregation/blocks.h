// Arithmetic on whole models, a block at a time, so that no rule needs room for a model.
#pragma once

#include <functional>

#include "baton/engine/formats/spool.h"

namespace baton {

/// The same stretch of several tensors.
struct Blocks {
  int64_t first = 0;
  size_t size = 0;
  std::vector<std::span<const float>> in;
  std::vector<std::span<float>> out;
};

/// Makes `outputs` tensors of this type in the spool, which `fill` writes a block at a time. An input that is
/// not defined counts as zeros.
std::vector<Tensor> compute_in_blocks(const TensorType& type, const std::vector<Tensor>& inputs,
                                      size_t outputs, const Spool& spool,
                                      const std::function<void(const Blocks&)>& fill);

bool is_finite(const Tensor& tensor);

/// The tensor of this name, or else one that is not defined. Throws if it has another type.
Tensor state_or_none(const TensorMap& state, const std::string& name, const TensorType& type);

/// A sum of tensors in double precision. Its bits follow from the order of the calls to add().
class RunningSum {
 public:
  RunningSum(const TensorType& type, const Spool& spool);

  /// A tensor that is not defined counts as zeros.
  void add(const Tensor& tensor, double factor);
  Tensor divided_by(double divisor, const Spool& spool) const;

 private:
  TensorType type_;
  /// The doubles, as bytes.
  Tensor sums_;
  bool is_empty_ = true;
};

}  // namespace baton
