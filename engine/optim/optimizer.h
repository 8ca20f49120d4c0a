// Optimizers and gradient clipping, with PyTorch's arithmetic.
#pragma once

#include <array>
#include <map>
#include <set>
#include <span>
#include <string>

#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"

namespace baton {

class Setting;

struct Optimizer {
  enum class Kind : uint8_t { sgd, adam, adamw };

  Kind kind = Kind::sgd;
  double rate = 1e-3;
  double weight_decay = 0;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  /// The tensors that it keeps for each parameter. They are stored as "PARAMETER/SLOT".
  Names slots() const;
  /// All that it keeps for one parameter: the slots, then "PARAMETER/updates", which counts the updates. They
  /// exist from the first update on.
  Names state_names(const std::string& parameter) const;

  bool operator==(const Optimizer&) const = default;
};

/// First a group for each model, in the models' order. Those that follow take some of a model's parameters
/// away from it, to give them another rate or decay.
struct OptimizerGroups {
  struct Group {
    std::string prefix;
    Optimizer optimizer;
    std::set<std::string, std::less<>> parameters;

    /// Whether it is a model's own group, which has all that no other names.
    bool is_whole_model() const { return parameters.empty(); }
  };
  std::vector<Group> groups = {{}};

  /// The model's own group: the first whose prefix the name has.
  size_t model_of(std::string_view parameter) const;

  size_t index_of(std::string_view parameter) const;
  /// The highest of `rates` among the groups of one model.
  double highest_rate(size_t model, const std::vector<double>& rates) const;
  const Optimizer& of(std::string_view parameter) const { return groups[index_of(parameter)].optimizer; }
};

/// One group's part in a step.
struct GroupUpdate {
  double rate = 0;
  float gradient_scale = 1;
};

/// It also allows the `other_keys`, which the caller reads.
Optimizer read_optimizer(Setting& setting, const Names& other_keys = {});

/// One update of one parameter.
struct UpdateRule {
  Optimizer optimizer;
  double rate = 0;
  float gradient_scale = 1;
  int64_t count = 1;  ///< of this parameter's updates, this one included
};

struct UpdateBuffers {
  std::span<float> weights;
  std::span<const float> gradient;
  std::array<std::span<float>, 2> slots;
};

struct ParameterUpdate {
  UpdateRule rule;
  UpdateBuffers buffers;
};

/// By parameter name. The map's order makes their sum the same for every placement.
using SquaredNorms = std::map<std::string, double>;

double total_norm(const SquaredNorms& norms);

/// What every gradient is multiplied by. A `clip_norm` of 0 means no clipping.
float clip_scale(double total_norm, double clip_norm);

/// Each model is clipped by its own norm, so that one model's gradients never change another's step.
std::vector<GroupUpdate> group_updates(const OptimizerGroups& optimizers, const std::vector<double>& rates,
                                       const SquaredNorms& norms, double clip_norm);

}  // namespace baton
