// Optimizers and gradient clipping, with PyTorch's arithmetic.
#pragma once

#include <array>
#include <map>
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

/// An optimizer for each model. A parameter belongs to the first group whose prefix its name has.
struct OptimizerGroups {
  struct Group {
    std::string prefix;
    Optimizer optimizer;
  };
  std::vector<Group> groups = {{}};

  size_t index_of(std::string_view parameter) const;
  const Optimizer& of(std::string_view parameter) const { return groups[index_of(parameter)].optimizer; }
};

/// One group's part in a step.
struct GroupUpdate {
  double rate = 0;
  float gradient_scale = 1;
};

Optimizer read_optimizer(Setting& setting);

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

/// Each group is clipped by its own norm, so that one model's gradients never change another's step.
std::vector<GroupUpdate> group_updates(const OptimizerGroups& optimizers, const std::vector<double>& rates,
                                       const SquaredNorms& norms, double clip_norm);

}  // namespace baton
