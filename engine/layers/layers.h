// Builds a model from a list of layers, as an experiment file gives them. docs/experiment.md lists the
// layers.
#pragma once

#include <map>
#include <string>

#include "baton/engine/base/setting.h"
#include "baton/engine/model/model.h"

namespace baton {

struct LayerOptions {
  /// The tensors that layers may read, with the shapes of an example batch. The first layer reads "input" by
  /// default.
  std::map<std::string, TensorType> inputs;
  uint64_t seed = 0;
  /// For layers without an `init` of their own.
  Setting init = "default";
};

/// Checks every shape, draws the initial weights, and writes each default that it uses into `layers`.
/// With a `base`, the layers follow its first output, as a new head.
Model build_model(Setting& layers, const LayerOptions& options, Model base = {});
/// The same, but the large weights are references to the rules that draw them.
Model outline_model(Setting& layers, const LayerOptions& options, Model base = {});

}  // namespace baton
