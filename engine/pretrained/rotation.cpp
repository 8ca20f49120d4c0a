// The frequencies of rotary positions, as transformers works them out.
#include <algorithm>
#include <numbers>

#include "baton/engine/base/elementary.h"
#include "baton/engine/pretrained/decoder_blocks.h"

namespace baton {
namespace {

class Stretching {
 public:
  Stretching(ModelConfig& config, std::string section, const ModelShape& shape)
      : config_(config),
        section_(std::move(section)),
        factor_(config.number(section_ + "factor")),
        old_context_(
            static_cast<double>(config.count(section_ + "original_max_position_embeddings", shape.context))) {
    if (factor_ < 1) throw config.refusal(section_ + "factor");
  }

  /// Blends each frequency with its stretched form. `kept(pair)` is the share of the former.
  template <typename Kept>
  void apply(Rotation& rotation, const Kept& kept) const {
    for (size_t pair = 0; pair < rotation.frequencies.size(); ++pair) {
      const double share = std::clamp<double>(kept(pair), 0, 1);
      rotation.frequencies[pair] *= static_cast<float>(share + ((1 - share) / factor_));
    }
  }

  void as_llama3(Rotation& rotation) const {
    const double low = config_.number(section_ + "low_freq_factor");
    const double high = config_.number(section_ + "high_freq_factor");
    if (high <= low) throw config_.refusal(section_ + "high_freq_factor");
    apply(rotation, [&](size_t pair) {
      const double turns = old_context_ * rotation.plain_frequencies[pair] / (2 * std::numbers::pi);
      return (turns - low) / (high - low);
    });
  }

  void as_yarn(Rotation& rotation) const {
    const auto pairs = static_cast<double>(rotation.frequencies.size());
    const auto pair_with_turns = [&](const char* key, double usual) {
      const double turns = config_.number(section_ + key, usual);
      if (turns == 0) throw config_.refusal(section_ + key);
      return pairs * elementary::log(old_context_ / (2 * std::numbers::pi * turns)) /
             elementary::log(rotation.base);
    };
    double first = pair_with_turns("beta_fast", 32);
    double last = pair_with_turns("beta_slow", 1);
    if (config_.flag(section_ + "truncate", true)) {
      first = std::floor(first);
      last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, (2 * pairs) - 1);
    apply(rotation, [&](size_t pair) {
      return 1 - ((static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first));
    });
    rotation.magnitude = static_cast<float>(
        config_.number(section_ + "attention_factor", (0.1 * elementary::log(factor_)) + 1));
  }

 private:
  ModelConfig& config_;
  std::string section_;
  double factor_;
  double old_context_;
};

}  // namespace

Rotation read_rotation(ModelConfig& config, const ModelShape& shape) {
  // Since version 5, transformers keeps all of it under the second key.
  const std::string key = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  config.open(key);
  const std::string section = key + ".";
  for (const std::string& share : {std::string("partial_rotary_factor"), section + "partial_rotary_factor"}) {
    if (config.number(share, 1) != 1) throw config.refusal(share);
  }
  Rotation rotation{.base = config.number(section + "rope_theta", config.number("rope_theta", 10000))};
  if (rotation.base <= 1 || shape.head_size % 2 != 0)
    throw error(Code::data, "rotary positions need a 'rope_theta' above 1, and heads of an even size");
  for (int64_t pair = 0; pair < shape.head_size / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(shape.head_size);
    rotation.plain_frequencies.push_back(1 / static_cast<float>(elementary::pow(rotation.base, exponent)));
  }
  rotation.frequencies = rotation.plain_frequencies;
  const std::string type = config.text(section + "rope_type", config.text(section + "type", "default"));
  if (type == "linear") {
    rotation.scaling = Rotation::Scaling::linear;
    Stretching(config, section, shape).apply(rotation, [](size_t /*pair*/) { return 0; });
  } else if (type == "llama3") {
    rotation.scaling = Rotation::Scaling::llama3;
    Stretching(config, section, shape).as_llama3(rotation);
  } else if (type == "yarn") {
    rotation.scaling = Rotation::Scaling::yarn;
    Stretching(config, section, shape).as_yarn(rotation);
  } else if (type != "default") {
    throw config.refusal(section + (config.has(section + "rope_type") ? "rope_type" : "type"));
  }
  return rotation;
}

}  // namespace baton
