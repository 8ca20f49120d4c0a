#include "baton/engine/model/initializer.h"

#include <cmath>

#include "baton/engine/base/random.h"
#include "baton/engine/base/reference.h"
#include "baton/engine/base/setting.h"

namespace baton {

using Kind = Distribution::Kind;

Tensor draw(Distribution distribution, const Shape& shape, uint64_t seed, const std::string& name) {
  const RandomStream stream(seed, name);
  return computed_floats(shape, [=](int64_t first, std::span<float> values) {
    auto index = static_cast<uint64_t>(first);
    for (float& value : values) {
      double unit = 1;
      if (distribution.kind == Kind::uniform) unit = (2 * stream.uniform(index++)) - 1;
      if (distribution.kind == Kind::normal) unit = stream.normal(index++);
      value = static_cast<float>(unit * distribution.scale);
    }
  });
}

Initialization read_initialization(Setting& setting, const Shape& weight) {
  const auto count = static_cast<double>(element_count(weight));
  const double fan_in = count / static_cast<double>(weight.at(0));
  const double fan_out = count / static_cast<double>(weight.at(1));
  const std::string type = setting.type({"default", "kaiming_uniform", "kaiming_normal", "xavier_uniform",
                                         "xavier_normal", "uniform", "normal", "zeros"});
  if (type == "uniform")
    return {{Kind::uniform, setting.allow({"type", "bound"}).at("bound").number(kNonNegative)}};
  if (type == "normal")
    return {{Kind::normal, setting.allow({"type", "std"}).at("std").number(kNonNegative)}};
  setting.allow({"type"});
  if (type == "zeros") return {};
  if (type == "default")
    return {{Kind::uniform, 1 / std::sqrt(fan_in)}, {Kind::uniform, 1 / std::sqrt(fan_in)}};
  const double variance = type.starts_with("kaiming") ? 2 / fan_in : 2 / (fan_in + fan_out);
  if (type.ends_with("normal")) return {{Kind::normal, std::sqrt(variance)}};
  return {{Kind::uniform, std::sqrt(3 * variance)}};
}

}  // namespace baton
