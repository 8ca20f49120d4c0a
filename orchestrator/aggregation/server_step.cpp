// The server's optimizer, which gives FedAvgM, FedAdam, FedYogi and DiLoCo. Running statistics have no
// gradient, so they stay as they were combined.
#include <algorithm>

#include "baton/engine/optim/steps.h"
#include "baton/orchestrator/aggregation/aggregator.h"
#include "baton/orchestrator/aggregation/blocks.h"

namespace baton {
namespace {

constexpr const char* kStepsName = "steps";

/// Flower corrects the bias in the rate alone, and as if one more round had passed.
AdamStep fed_adam_step(const UpdateRule& rule) {
  const auto unbiased = [&](double beta) { return 1 - elementary::whole_power(beta, rule.count + 1); };
  AdamStep step(rule);
  step.step_size = static_cast<float>(rule.rate * std::sqrt(unbiased(rule.optimizer.beta2)) /
                                      unbiased(rule.optimizer.beta1));
  step.correction = 1;
  return step;
}

/// Adam without corrections, whose second moment moves towards the squared gradient by a step that does not
/// depend on how far apart they are.
struct YogiStep {
  void operator()(const StepBuffers& at, int64_t i) const {
    const float gradient = adam.plain.gradient(at, i);
    const float square = square_of(gradient);
    float& mean = at.first_slot[i];
    float& second = at.second_slot[i];
    mean = flushed(mean + ((gradient - mean) * adam.gain1));
    if (second != square) second = flushed(second - std::copysign(adam.gain2 * square, second - square));
    at.weights[i] = flushed(at.weights[i] - (adam.plain.rate * mean / (std::sqrt(second) + adam.epsilon)));
  }

  AdamStep adam;
};

class ServerStep final : public Aggregator {
 public:
  ServerStep(const Context& context, const ServerOptimizer& server) : context_(context), server_(server) {}

  void finish(RoundOutcome& outcome) override {
    const RoundStart& start = context_.start;
    const Tensor steps = state_or_none(start.state, kStepsName, {DType::i64});
    const int64_t count = steps.defined() ? steps.values<int64_t>()[0] + 1 : 1;
    outcome.state[kStepsName] = Tensor::integers({}, {count});
    for (const std::string& name : start.parameters) {
      const Optimizer& optimizer = server_.optimizers.of(name);
      const UpdateRule rule{.optimizer = optimizer, .rate = optimizer.rate, .count = count};
      const Names slots = optimizer.slots();
      const Tensor& first = start.weights.at(name);
      std::vector<Tensor> inputs = {outcome.weights.at(name), first};
      for (const std::string& slot : slots)
        inputs.push_back(state_or_none(start.state, name + "/" + slot, first.type()));
      const std::vector<Tensor> results =
          compute_in_blocks(first.type(), inputs, 1 + slots.size(), context_.results,
                            [&](const Blocks& blocks) { update(rule, blocks); });
      outcome.weights[name] = results[0];
      for (size_t index = 0; index < slots.size(); ++index)
        outcome.state[name + "/" + slots[index]] = results[1 + index];
    }
  }

 private:
  /// The first input is the combined weights. The others are the outputs as they were: the weights, and the
  /// slots.
  void update(const UpdateRule& rule, const Blocks& blocks) const {
    std::array<float*, 3> places{};
    for (size_t index = 0; index < blocks.out.size(); ++index) {
      std::ranges::copy(blocks.in[1 + index], blocks.out[index].begin());
      places.at(index) = blocks.out[index].data();
    }
    std::vector<float> gradient(blocks.size);
    std::ranges::transform(blocks.in[1], blocks.in[0], gradient.begin(), std::minus{});
    const StepBuffers buffers{
        .weights = places[0], .gradient = gradient.data(), .first_slot = places[1], .second_slot = places[2]};
    const auto apply = [&](const auto& step) {
      for (int64_t i = 0; i < std::ssize(gradient); ++i) step(buffers, i);
    };
    switch (server_.kind) {
      case ServerOptimizer::Kind::as_pytorch:
        return with_step(rule, apply);
      case ServerOptimizer::Kind::fed_adam:
        return apply(fed_adam_step(rule));
      case ServerOptimizer::Kind::fed_yogi:
        return apply(YogiStep{AdamStep(rule)});
    }
  }

  const Context& context_;
  ServerOptimizer server_;
};

}  // namespace

std::unique_ptr<Aggregator> make_server_step(const Aggregator::Context& context,
                                             const ServerOptimizer& optimizer) {
  return std::make_unique<ServerStep>(context, optimizer);
}

}  // namespace baton
