// The aggregators that combine the clients' weights into one model.
#include <algorithm>
#include <numeric>

#include "baton/engine/base/reference.h"
#include "baton/orchestrator/aggregation/aggregator.h"
#include "baton/orchestrator/aggregation/blocks.h"

namespace baton {
namespace {

class Mean final : public Aggregator {
 public:
  explicit Mean(const Context& context) : context_(context) {
    for (const auto& [name, weight] : context.start.weights)
      sums_.try_emplace(name, weight.type(), context.scratch);
  }

  void add(const Contribution& contribution) override {
    const auto samples = static_cast<double>(contribution.samples);
    for (auto& [name, sum] : sums_) sum.add(contribution.weights.at(name), samples);
    samples_ += samples;
  }

  void finish(RoundOutcome& outcome) override {
    for (const auto& [name, sum] : sums_) outcome.weights[name] = sum.divided_by(samples_, context_.results);
  }

 private:
  const Context& context_;
  std::map<std::string, RunningSum> sums_;
  double samples_ = 0;
};

/// It ignores the numbers of samples, since a site that is wrong may also claim any number.
class TrimmedMean final : public Aggregator {
 public:
  TrimmedMean(const Context& context, double trim) : context_(context), trim_(trim) {}

  void add(const Contribution& contribution) override {
    for (const auto& [name, weight] : contribution.weights) versions_[name].push_back(weight);
  }

  void finish(RoundOutcome& outcome) override {
    for (const auto& [name, versions] : versions_)
      outcome.weights[name] = compute_in_blocks(versions[0].type(), versions, 1, context_.results,
                                                [this](const Blocks& blocks) { combine(blocks); })[0];
  }

 private:
  void combine(const Blocks& blocks) const {
    std::vector<float> values(blocks.in.size());
    const int64_t cut = std::min(static_cast<int64_t>(trim_ * static_cast<double>(values.size())),
                                 (std::ssize(values) - 1) / 2);
    const auto kept = static_cast<double>(std::ssize(values) - (2 * cut));
    for (size_t i = 0; i < blocks.size; ++i) {
      for (size_t client = 0; client < values.size(); ++client) values[client] = blocks.in[client][i];
      std::ranges::sort(values);
      blocks.out[0][i] =
          static_cast<float>(std::accumulate(values.begin() + cut, values.end() - cut, 0.0) / kept);
    }
  }

  const Context& context_;
  double trim_;
  std::map<std::string, std::vector<Tensor>> versions_;
};

class SuppliedRule final : public Aggregator {
 public:
  SuppliedRule(const Context& context, UserRule rule) : context_(context), rule_(std::move(rule)) {}

  void add(const Contribution& contribution) override {
    contributions_.push_back({.client = contribution.client,
                              .samples = contribution.samples,
                              .weights = contribution.weights,
                              .staleness = contribution.staleness});
  }

  void finish(RoundOutcome& outcome) override {
    for (Contribution& contribution : contributions_)
      contribution.weights = loaded(std::move(contribution.weights));
    TensorMap before;
    for (const auto& [name, value] : context_.start.state) {
      if (name.starts_with(kUserStatePrefix))
        before[name.substr(kUserStatePrefix.size())] = value.moved_to(nullptr);
    }
    TensorMap state = before;
    outcome.weights = rule_(loaded(context_.start.weights), contributions_, state);
    check(outcome.weights);
    for (const std::string& name : keys_of(before)) {
      if (!state.contains(name))
        throw error(Code::value, "the rule has removed '{}' from its state", name)
            .hint("set it to zeros instead");
    }
    for (const auto& [name, value] : state) outcome.state[std::string(kUserStatePrefix) + name] = value;
  }

 private:
  void check(const TensorMap& weights) const {
    const TensorMap& first = context_.start.weights;
    for (const std::string& name : keys_of(first)) {
      if (!weights.contains(name)) throw error(Code::value, "the rule has returned no weight '{}'", name);
    }
    for (const auto& [name, value] : weights) {
      if (!first.contains(name))
        throw error(Code::value, "the rule has returned '{}', which is not among the weights that it got",
                    name);
      if (value.type() != first.at(name).type())
        throw error(Code::shape, "the rule has returned '{}' as {}, but it must be {}", name,
                    to_string(value.type()), to_string(first.at(name).type()));
    }
  }

  const Context& context_;
  UserRule rule_;
  std::vector<Contribution> contributions_;
};

}  // namespace

std::unique_ptr<Aggregator> make_mean(const Aggregator::Context& context) {
  return std::make_unique<Mean>(context);
}

std::unique_ptr<Aggregator> make_trimmed_mean(const Aggregator::Context& context, double trim) {
  return std::make_unique<TrimmedMean>(context, trim);
}

std::unique_ptr<Aggregator> make_user_rule(const Aggregator::Context& context, UserRule rule) {
  return std::make_unique<SuppliedRule>(context, std::move(rule));
}

}  // namespace baton
