// What happens to a field between its file and the model. It is part of the graph, so it runs on the device.
#pragma once

#include "baton/engine/data/dataset.h"
#include "baton/engine/graph/builder.h"

namespace baton {

struct Transform {
  /// An ONNX operator whose first input is the field. An operand that is not defined is left out.
  struct Step {
    std::string type;
    std::vector<Tensor> operands;
    Attributes attributes;
  };

  std::string name;
  std::string field;
  /// What it does in every mode, and so in an export too.
  std::vector<Step> steps;
  /// The chance that it mirrors a sample's last axis in training.
  float flip_chance = 0;

  bool is_random() const { return steps.empty(); }
};
using Transforms = std::vector<Transform>;

Transforms read_transforms(Setting& list, const Dataset& data);

/// The field as a model or a loss sees it, from `stored` rows of it. Random choices depend only on the step
/// and the sample's place in it, so all readers of a field see the same.
Value prepare_field(const Value& stored, const Field& field, const Transforms& transforms, bool training);

}  // namespace baton
