// DP-FedAvg: each client's change is clipped, their sum gets noise, and it is divided by the expected number
// of clients. Numbers of samples play no part, since they would give one client more say than the clip.
#include <algorithm>
#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/orchestrator/aggregation/aggregator.h"
#include "baton/orchestrator/aggregation/blocks.h"

namespace baton {
namespace {

class ClippedMean final : public Aggregator {
 public:
  ClippedMean(const Context& context, const PrivateMean& privacy) : context_(context), privacy_(privacy) {
    for (const auto& [name, first] : context.start.weights)
      sums_.try_emplace(name, first.type(), context.scratch)
          .first->second.add(first, privacy.expected_clients);
  }

  void add(const Contribution& contribution) override {
    double squares = 0;
    for (const auto& [name, first] : context_.start.weights) {
      compute_in_blocks(first.type(), {contribution.weights.at(name), first}, 0, {},
                        [&](const Blocks& blocks) {
                          for (size_t i = 0; i < blocks.size; ++i) {
                            const double change = static_cast<double>(blocks.in[0][i]) - blocks.in[1][i];
                            squares += change * change;
                          }
                        });
    }
    const double kept = static_cast<double>(contribution.clients) * privacy_.clip /
                        std::max(privacy_.clip, std::sqrt(squares));
    for (auto& [name, sum] : sums_) {
      sum.add(contribution.weights.at(name), kept);
      sum.add(context_.start.weights.at(name), -kept);
    }
  }

  void finish(RoundOutcome& outcome) override {
    TensorMap means;
    // Should a round ever be made again with another result, as after a damaged checkpoint, equal noise on
    // the two would cancel.
    Checksum result;
    for (const auto& [name, sum] : sums_)
      result.add(means[name] = sum.divided_by(privacy_.expected_clients, context_.scratch));
    for (const auto& [name, mean] : means) {
      SecretStream noise(context_.start.secret.derive(result.text() + name));
      outcome.weights[name] =
          compute_in_blocks(mean.type(), {mean}, 1, context_.results, [&](const Blocks& blocks) {
            std::ranges::copy(blocks.in[0], blocks.out[0].begin());
            noise.add_noise(blocks.out[0], privacy_.deviation);
          })[0];
    }
  }

 private:
  const Context& context_;
  PrivateMean privacy_;
  std::map<std::string, RunningSum> sums_;
};

}  // namespace

std::unique_ptr<Aggregator> make_private_mean(const Aggregator::Context& context,
                                              const PrivateMean& privacy) {
  return std::make_unique<ClippedMean>(context, privacy);
}

}  // namespace baton
