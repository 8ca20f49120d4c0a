// A small network that learns what a linear decoder leaves unexplained. It is used only as far as it helps on
// the rows that are held out, so it never makes a decoder worse.
#pragma once

#include <optional>

#include "baton/engine/runtime/module.h"
#include "baton/orchestrator/audit/ridge.h"

namespace baton {

class Corrector {
 public:
  /// It keeps only as many rows as it has room for.
  void add(const Tensor& features, const Tensor& targets, bool is_held_out);
  /// After rows of both kinds, and once `linear` is solved.
  void train(const Ridge& linear);
  void correct(const Tensor& features, const Tensor& predicted) const;

 private:
  struct Rows {
    std::vector<float> features;
    std::vector<float> targets;
  };

  Tensor standardized(const Tensor& features) const;
  Tensor infer(const Tensor& standardized) const;

  int64_t features_ = 0;
  int64_t targets_ = 0;
  std::array<Rows, 2> rows_;
  std::vector<float> means_;
  std::vector<float> scales_;
  /// Of what is unexplained. The network gives multiples of it.
  float deviation_ = 0;
  /// Null unless it helps.
  std::unique_ptr<Module> network_;
};

}  // namespace baton
