#include "baton/agent/worker/gradient_noise.h"

#include <utility>

#include "baton/engine/model/lot.h"
#include "baton/protocol/privacy/lots.h"

namespace baton {

void GradientNoise::look_at(const TensorMap& inputs) {
  if (const auto lot = inputs.find(kLotInput); lot != inputs.end()) key_ = noise_key_in(lot->second);
}

void GradientNoise::add_to(const Stage& stage, TensorMap& changes) {
  const std::optional<Secret> key = std::exchange(key_, std::nullopt);
  for (auto& [name, change] : changes) {
    if (deviation_ == 0 || !stage.trains(name)) continue;
    BATON_CHECK(key.has_value());
    Tensor& noisy = noisy_[name];
    if (!noisy.defined()) noisy = Tensor(change.type());
    noisy.assign(change);
    SecretStream(key->derive(name)).add_noise(noisy.values<float>(), deviation_);
    change = noisy;
  }
}

}  // namespace baton
