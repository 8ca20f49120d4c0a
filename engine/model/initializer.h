// Initial weights. A tensor's values depend only on the seed and its name.
#pragma once

#include <string>

#include "baton/engine/base/tensor.h"

namespace baton {

class Setting;

struct Distribution {
  enum class Kind : uint8_t { constant, uniform, normal };

  Kind kind = Kind::constant;
  /// The value, the bound on either side of 0, or the standard deviation.
  double scale = 0;
};

/// A large one is a reference, whose values are drawn whenever they are read.
Tensor draw(Distribution distribution, const Shape& shape, uint64_t seed, const std::string& name);

struct Initialization {
  Distribution weight;
  Distribution bias;
};

/// Reads an `init` setting for a weight laid out as [outputs, inputs, kernel...].
Initialization read_initialization(Setting& setting, const Shape& weight);

}  // namespace baton
