// Rebuilds a field from the tensors at a cut, as someone could who has some pairs of both.
#pragma once

#include <optional>

#include "baton/orchestrator/audit/corrector.h"

namespace baton {

/// How a sample becomes the rows of a regression. Each entry is an index into the sample's values, or -1 for
/// a zero.
struct DecoderRows {
  int64_t count = 1;
  /// For each row. They count through all tensors of the cut, one after another.
  Ints features;
  Ints targets;
  /// There were too many features to take all.
  bool is_partial = false;
};

/// One row, from all over the cut. The shapes have no batch.
DecoderRows rows_of_whole(const std::vector<Shape>& cut, const Shape& field);
/// A row for each place of the cut's largest tensor, which gives the patch of the picture that lies there.
/// Nothing unless that tensor is a feature map, or a square of tokens.
std::optional<DecoderRows> rows_of_patches(const std::vector<Shape>& cut, const Shape& picture);
/// A row for each token, of a field of [tokens, width]. Nothing unless that tensor has as many.
std::optional<DecoderRows> rows_of_tokens(const std::vector<Shape>& cut, const Shape& field);

class CutDecoder {
 public:
  explicit CutDecoder(DecoderRows rows) : rows_(std::move(rows)) {}

  /// More would take long, and help little.
  int64_t wanted_samples() const;
  /// Both are [samples, values]. It ignores samples beyond those that it wants.
  void learn(const Tensor& cut, const Tensor& field, bool is_held_out);
  void solve();
  /// Why a decoder of the same kind could find more, after it has learned. Empty if none could.
  std::string weakness() const;
  /// Writes over the values of `field` that it has rows for.
  void decode(const Tensor& cut, const Tensor& field) const;

 private:
  Tensor gather(const Tensor& samples, const Ints& places) const;

  DecoderRows rows_;
  Ridge ridge_;
  Corrector corrector_;
  std::array<int64_t, 2> learned_{};
};

/// One sample in so many is held out.
inline constexpr int64_t kHeldOutEvery = 7;

}  // namespace baton
