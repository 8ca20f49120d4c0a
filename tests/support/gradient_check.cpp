#include "support/gradient_check.h"

#include <cmath>

namespace baton::test {

void expect_gradients_match_differences(const Model& model, const TensorMap& given,
                                        const std::string& backend) {
  constexpr int64_t kProbes = 12;
  Module module(model, {.backend = backend});
  TensorMap inputs = given;
  for (auto& entry : inputs) entry.second = entry.second.clone();
  TensorMap errors;
  for (const auto& [name, value] : module.forward(inputs)) {
    if (value.dtype() == DType::f32) errors[name] = random_floats(value.shape(), name);
  }
  TensorMap gradients = module.backward(errors);
  gradients.merge(module.gradients());
  ASSERT_FALSE(gradients.empty());

  TensorMap state = module.save();
  const auto objective = [&] {
    module.restore(state);
    const TensorMap outputs = module.forward(inputs);
    double sum = 0;
    for (const auto& [name, error] : errors) {
      for (int64_t i = 0, count = error.elements(); i < count; ++i)
        sum += outputs.at(name).at(i) * error.at(i);
    }
    return sum;
  };
  for (const auto& [name, gradient] : gradients) {
    const auto values = (inputs.contains(name) ? inputs : state).at(name).values<float>();
    for (int64_t i = 0; i < std::ssize(values); i += ceil_div(std::ssize(values), kProbes)) {
      const float centre = values[i];
      const auto difference = [&](float step) {
        values[i] = centre + step;
        const double above = objective();
        values[i] = centre - step;
        const double below = objective();
        values[i] = centre;
        return (above - below) / (2 * step);
      };
      // A wide step can cross a kink and a narrow one drowns in rounding, so one of the two must agree.
      const double miss = std::min(std::abs(difference(1e-2F) - gradient.at(i)),
                                   std::abs(difference(1e-3F) - gradient.at(i)));
      EXPECT_LT(miss, 3e-3 * (1 + std::abs(gradient.at(i)))) << "element " << i << " of " << name;
    }
  }
}

}  // namespace baton::test
