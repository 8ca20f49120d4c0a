// Operators for what training does and ONNX cannot say. Baton's Python package writes them into its exports.
#include <cmath>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value stop_gradient(Call call) {
  return call[0].dtype() == DType::f32 ? call.builder.add("StopGradient", {call[0]})[0] : call[0];
}

/// in training, in evaluation -> one of them.
Value if_training(Call call) {
  if (call[0].type() != call[1].type())
    throw error(Code::shape, "it gives {} in training, but {} in evaluation", to_string(call[0].type()),
                to_string(call[1].type()));
  return call.training ? call[0] : call[1];
}

/// x, deviation -> x, in training with Gaussian noise. It is part of the model, so it follows from the seed.
Value add_seeded_noise(Call call) {
  const double deviation = call.number(1, 1);
  if (!(deviation >= 0 && std::isfinite(deviation)))
    throw error(Code::value, "the deviation is {}, but must be at least 0", deviation);
  if (!call.training || deviation == 0) return call[0];
  return ops::map(
      "AddNoise", {call[0]},
      {{"std", static_cast<float>(deviation)}, {"name", call.outputs[0]}, {"seeded", int64_t{1}}});
}

/// x, statistic, observed -> x. Handing x on gives the node a place among the others, and keeps it from being
/// dropped as unread.
Value track(Call call) {
  const Value& statistic = call[1];
  const float rate = call.attributes.real("rate", 1);
  if (!(rate >= 0 && rate <= 1)) throw error(Code::value, "the rate {} is not in 0..1", rate);
  if (statistic.type() != call[2].type())
    throw error(Code::shape, "a statistic of {} cannot follow {}", to_string(statistic.type()),
                to_string(call[2].type()));
  // As in batch normalisation, a frozen statistic stays as it is.
  if (call.training && statistic.info().role == Role::statistic) ops::track(statistic, call[2], rate);
  return call[0];
}

}  // namespace

std::vector<Operator> training_operators() {
  return {{kStopGradient, single<stop_gradient>},
          {kIfTraining, single<if_training>},
          {kAddNoise, single<add_seeded_noise>, {1}},
          {kTrack, single<track>}};
}

}  // namespace baton
