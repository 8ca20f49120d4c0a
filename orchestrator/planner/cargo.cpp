#include "baton/orchestrator/planner/cargo.h"

#include "baton/engine/graph/cut_name.h"

namespace baton {
namespace {

Cargo cargo_across_cut(const CutName& name) {
  switch (name.kind) {
    case CutName::Kind::activation:
    case CutName::Kind::derived:
      return {"activation"};
    case CutName::Kind::error:
      return {"external error"};
    case CutName::Kind::weights:
      return {"shared weights"};
    case CutName::Kind::gradient:
      return {"shared gradient"};
    case CutName::Kind::norms:
      return {"sample norms"};
    case CutName::Kind::partial:
      return {"partial sums"};
    case CutName::Kind::total:
      return {"total sums"};
    case CutName::Kind::value:
      break;
  }
  return {"shared weights", name.subject};
}

}  // namespace

Cargo cargo_of(const Experiment& experiment, const std::string& name) {
  const auto& weights = experiment.objective.model.weights;
  if (experiment.objective.data.find(name) != nullptr) return {"field", name};
  if (name == kPositionField || name == kDrawsInput || name == kTokensResult) return {"writing", name};
  if (weights.contains(name)) return {"weights", name};
  if (name == kLotInput) return {"lot and noise key"};
  if (name == kFinalModel) return {"final model"};
  if (name == kSumAnswer) return {"secure sum"};
  if (name == kTurnCheck) return {"turn check"};
  const StateKey key = StateKey::parse(name);
  if (key.kind == StateKey::Kind::masked) return {"masked weights", key.name};
  if (key.kind == StateKey::Kind::kept) return {"checksum"};
  if (const std::optional<CutName> cut = CutName::parse(name)) return cargo_across_cut(*cut);
  const std::string stem = name.substr(0, name.rfind('/'));
  if (key.kind == StateKey::Kind::correction) return {"control variate", stem};
  if (weights.contains(stem))
    return {key.kind == StateKey::Kind::change ? "gradient" : "optimizer state", stem};
  if (name.ends_with("/answers")) return {experiment.owned.empty() ? "answers" : "counts of answers", stem};
  return {name.ends_with("/scale") ? "loss scale" : "cached target", stem};
}

}  // namespace baton
