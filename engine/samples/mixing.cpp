#include "baton/engine/samples/mixing.h"

#include <cmath>
#include <numeric>

#include "baton/engine/base/elementary.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

constexpr int64_t kDrawnBits = 10;
constexpr int64_t kDrawnValues = 1 << kDrawnBits;

/// Evenly spaced quantiles of Beta(alpha, alpha). Its density is infinite at 0, so the lower half is
/// integrated over u = (2x)^alpha, where the density is proportional to (1 - x)^(alpha - 1).
Tensor beta_quantiles(double alpha) {
  constexpr int64_t kSteps = 1 << 14;
  const auto x_at = [&](double step) { return elementary::exp(elementary::log(step / kSteps) / alpha) / 2; };
  std::vector<double> masses = {0};
  for (int64_t step = 0; step < kSteps; ++step) {
    const double x = x_at(static_cast<double>(step) + 0.5);
    masses.push_back(masses.back() + elementary::exp(elementary::log(1 - x) * (alpha - 1)));
  }
  std::vector<float> quantiles(kDrawnValues);
  for (int64_t index = 0; index < kDrawnValues / 2; ++index) {
    const double mass = masses.back() * ((2 * static_cast<double>(index)) + 1) / kDrawnValues;
    const auto above = std::ranges::upper_bound(masses, mass);
    const double step =
        static_cast<double>(above - masses.begin()) - ((*above - mass) / (*above - *(above - 1)));
    quantiles[index] = static_cast<float>(x_at(step));
    quantiles[kDrawnValues - 1 - index] = 1 - quantiles[index];
  }
  return Tensor::floats({kDrawnValues}, quantiles);
}

/// A scalar for the micro-batch, from 0 to kDrawnValues - 1. Dropout is the graph's source of random bits,
/// and doubles what it keeps.
Value draw_number(Builder& builder, const std::string& what) {
  const int64_t samples = builder.graph().lanes.at(builder.cursor().lane).samples;
  std::vector<float> halves(samples * kDrawnBits);
  for (int64_t bit = 0; bit < kDrawnBits; ++bit) halves[bit] = std::ldexp(0.5F, static_cast<int>(bit));
  const Value bits =
      ops::dropout(builder.constant(Tensor::floats({samples, kDrawnBits}, halves)), 0.5, "mixing/" + what);
  return ops::reshape(ops::sum(bits, {0, 1}), {});
}

Value draw_share(Builder& builder, double alpha) {
  const Value quantiles =
      builder.shared_constant(fmt::format("beta {}", alpha), [&] { return beta_quantiles(alpha); });
  return ops::gather(quantiles, ops::cast(draw_number(builder, "share"), DType::i64), 0);
}

/// 1 for the pixels of one axis that lie within the box.
Value box_side(const Value& share, int64_t size, const std::string& what) {
  Builder& builder = share.builder();
  const auto pixels = static_cast<double>(size);
  const Value centre = ops::map("Floor", {draw_number(builder, what) * (pixels / kDrawnValues)});
  const Value half = ops::map("Floor", {ops::sqrt(1 - share) * (pixels / 2)});
  const Value middles = ops::cast(ops::integers(builder, ops::count_to(size)), DType::f32) + 0.5;
  return ops::cast(ops::less(ops::abs(middles - centre), half), DType::f32);
}

/// The own sample's share: a scalar or, with CutMix, [height, width].
Value kept_shares(const Mixing& mixing, Builder& builder, const Shape& samples) {
  if (mixing.cutmix == 0) return draw_share(builder, mixing.mixup);
  const Value share = draw_share(builder, mixing.cutmix);
  const Value rows = ops::along(box_side(share, samples.at(2), "row"), 0, 2);
  const Value outside = 1 - (rows * box_side(share, samples.at(3), "column"));
  if (mixing.mixup == 0) return outside;
  const Value cuts = ops::less(draw_number(builder, "kind"), ops::scalar(share, kDrawnValues / 2.0));
  return ops::where(cuts, outside, draw_share(builder, mixing.mixup));
}

}  // namespace

Value partners_of(const Value& samples) {
  const int64_t last = samples.dim(0) - 1;
  if (last == 0) return samples;
  return ops::concat({ops::narrow(samples, 0, last, 1), ops::narrow(samples, 0, 0, last)}, 0);
}

Value mix_samples(const Mixing& mixing, const Value& samples) {
  const Value kept = kept_shares(mixing, samples.builder(), samples.shape());
  const Value own = ops::cast(samples, DType::f32) * kept;
  return own + (ops::cast(partners_of(samples), DType::f32) * (1 - kept));
}

Value own_share(const Mixing& mixing, Builder& builder, const Shape& samples) {
  const Value kept = kept_shares(mixing, builder, samples);
  return kept.rank() == 0 ? kept : ops::reshape(ops::mean(kept, {0, 1}), {});
}

}  // namespace baton
