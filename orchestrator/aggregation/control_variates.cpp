// SCAFFOLD's variates, by the paper's second option. A client's variate is its mean gradient in its last
// turn. With plain SGD that follows from how far its weights have moved, so the client holds and uploads no
// variate.
#include "baton/orchestrator/aggregation/aggregator.h"
#include "baton/orchestrator/aggregation/blocks.h"

namespace baton {
namespace {

class ControlVariates final : public Aggregator {
 public:
  explicit ControlVariates(const Context& context) : context_(context) {
    for (const std::string& name : context.start.parameters) {
      const TensorType& type = context.start.weights.at(name).type();
      sums_.try_emplace(name, type, context.scratch).first->second.add(common_variate(name), 1);
    }
  }

  void add(const Contribution& contribution) override {
    const Tensor old_share = state_or_none(contribution.state, kVariateShare, {DType::f32});
    const auto share = static_cast<float>(contribution.share);
    TensorMap& state = states_[contribution.client];
    state[kVariateShare] = Tensor::floats({}, {share});
    for (auto& [name, sum] : sums_) {
      const Tensor old =
          state_or_none(contribution.state, variate_name(name), contribution.weights.at(name).type());
      const Tensor& next = state[variate_name(name)] = next_variate(contribution, name, old);
      if (old_share.defined()) sum.add(old, -old_share.at(0));
      sum.add(next, share);
    }
  }

  void finish(RoundOutcome& outcome) override {
    for (const auto& [name, sum] : sums_)
      outcome.state[variate_name(name)] = sum.divided_by(1, context_.results);
    outcome.client_states = std::move(states_);
  }

 private:
  Tensor common_variate(const std::string& name) const {
    return state_or_none(context_.start.state, variate_name(name), context_.start.weights.at(name).type());
  }

  Tensor next_variate(const Contribution& contribution, const std::string& name, const Tensor& old) const {
    const Tensor& first = context_.start.weights.at(name);
    const double rates = contribution.rate_sums.at(name);
    const auto fill = [&](const Blocks& blocks) {
      for (size_t i = 0; i < blocks.size; ++i) {
        const double moved = static_cast<double>(blocks.in[2][i]) - blocks.in[3][i];
        // A turn without any step says nothing of the gradient.
        const double change = rates > 0 ? (moved / rates) - blocks.in[1][i] : 0;
        blocks.out[0][i] = static_cast<float>(blocks.in[0][i] + change);
      }
    };
    return compute_in_blocks(first.type(), {old, common_variate(name), first, contribution.weights.at(name)},
                             1, context_.results, fill)[0];
  }

  const Context& context_;
  std::map<std::string, RunningSum> sums_;
  std::map<std::string, TensorMap> states_;
};

}  // namespace

std::unique_ptr<Aggregator> make_control_variates(const Aggregator::Context& context) {
  return std::make_unique<ControlVariates>(context);
}

}  // namespace baton
