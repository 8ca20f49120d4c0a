#include "baton/agent/worker/drift_corrector.h"

#include <algorithm>

namespace baton {
namespace {

/// It uses the memory that the name already has.
const Tensor& copy_into(TensorMap& copies, const std::string& name, const Tensor& value) {
  Tensor& copy = copies[name];
  if (!copy.defined()) copy = Tensor(value.type());
  copy.assign(value);
  return copy;
}

}  // namespace

void DriftCorrector::set_term(const std::string& parameter, const Tensor& term) {
  copy_into(terms_, parameter, term);
}

void DriftCorrector::begin_turn(const Stage& stage) {
  if (correction_.proximal == 0) return;
  for (const std::string& name : stage.updated_names()) {
    if (stage.trains(name)) copy_into(first_weights_, name, stage.state().at(name));
  }
}

void DriftCorrector::correct(const Stage& stage, TensorMap& changes) {
  if (!correction_.is_on()) return;
  const auto proximal = static_cast<float>(correction_.proximal);
  for (auto& [name, change] : changes) {
    if (!stage.trains(name)) continue;
    change = copy_into(corrected_, name, change);
    const std::span<float> gradient = change.values<float>();
    if (proximal > 0) {
      const Tensor on_host = stage.state().at(name).moved_to(nullptr);
      const std::span<const float> weights = on_host.values<float>();
      const std::span<const float> first = first_weights_.at(name).values<float>();
      for (size_t i = 0; i < gradient.size(); ++i) gradient[i] += proximal * (weights[i] - first[i]);
    }
    if (const auto term = terms_.find(name); term != terms_.end()) {
      BATON_CHECK(term->second.type() == change.type());
      std::ranges::transform(gradient, term->second.values<float>(), gradient.begin(), std::plus{});
    }
  }
}

}  // namespace baton
