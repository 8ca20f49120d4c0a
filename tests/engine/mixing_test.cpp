// Mixup and CutMix: what they make of a batch, and how they draw.
#include "baton/engine/samples/mixing.h"

#include <cmath>

#include "baton/engine/runtime/backend.h"
#include "baton/engine/runtime/stage.h"
#include "support/checks.h"

namespace baton::test {
namespace {

/// Mixes three pictures, which are all 0, all 1 and all 2, at many steps.
class Mixer {
 public:
  static constexpr int64_t kPixels = 16 * 24;

  explicit Mixer(Mixing mixing)
      : backend_(make_backend("cpu", 1)), stage_(*backend_, {}), pictures_({DType::f32, {3, 1, 16, 24}}) {
    for (int64_t at = 0; at < pictures_.elements(); ++at)
      pictures_.values<float>()[at] = std::floor(static_cast<float>(at) / kPixels);
    Builder builder({{3, 1}});
    builder.output(OutputKind::result, "mixed", mix_samples(mixing, builder.input("x", pictures_.type())));
    builder.output(OutputKind::result, "share", own_share(mixing, builder, pictures_.shape()));
    stage_.add_graph(builder.finish());
  }

  TensorMap at(int64_t step) {
    stage_.run({.step = step}, {});
    TensorMap results;
    for (const Produced& result :
         stage_.run({.step = step, .pass = Pass::forward, .micro_batch = 0}, {{"x", pictures_}}))
      results[result.output.name] = result.value.clone();
    return results;
  }

 private:
  std::unique_ptr<Backend> backend_;
  Stage stage_;
  Tensor pictures_;
};

TEST(Mixing, TheShareThatWeighsTheLabelsIsThatOfThePixels) {
  for (const Mixing mixing : {Mixing{.mixup = 0.4}, Mixing{.cutmix = 1}, Mixing{.mixup = 2, .cutmix = 1}}) {
    Mixer mixer(mixing);
    int cut = 0;
    for (int64_t step = 1; step <= 200; ++step) {
      const TensorMap results = mixer.at(step);
      const double share = results.at("share").at(0);
      const auto mean_of = [&](int64_t sample) {
        double sum = 0;
        for (const float pixel : results.at("mixed").rows(sample, 1).values<float>()) sum += pixel;
        return sum / Mixer::kPixels;
      };
      EXPECT_NEAR(mean_of(1), share, 1e-5);
      EXPECT_NEAR(mean_of(0), 2 * (1 - share), 1e-5) << "the first is blended with the last";
      const auto second = results.at("mixed").rows(1, 1).values<float>();
      cut += std::ranges::count(second, 0.0F) + std::ranges::count(second, 1.0F) == Mixer::kPixels ? 1 : 0;
    }
    const int expected = mixing.cutmix == 0 ? 0 : 200 - (mixing.mixup > 0 ? 100 : 0);
    EXPECT_NEAR(cut, expected, mixing.mixup > 0 ? 25 : 0);
  }
}

TEST(Mixing, TheShareHasTheMeanAndTheVarianceOfItsBetaDistribution) {
  constexpr int64_t kSteps = 4000;
  for (const double alpha : {0.2, 1.0, 8.0}) {
    Mixer mixer({.mixup = alpha});
    double mean = 0;
    double variance = 0;
    for (int64_t step = 1; step <= kSteps; ++step) {
      const double share = mixer.at(step).at("share").at(0);
      mean += share / kSteps;
      variance += (share - 0.5) * (share - 0.5) / kSteps;
    }
    EXPECT_NEAR(mean, 0.5, 0.02);
    EXPECT_NEAR(variance * 4 * ((2 * alpha) + 1), 1, 0.06) << alpha;
  }
}

}  // namespace
}  // namespace baton::test
