#include "baton/orchestrator/planner/stage_sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace baton {

StageSizes::StageSizes(const Costs& costs, int micro_batches)
    : costs_(costs),
      scale_(static_cast<double>(costs.micro_batches) / micro_batches),
      frozen_(costs, &Piece::frozen_bytes),
      updated_(costs, &Piece::updated_bytes),
      gradient_(costs, &Piece::gradient_bytes),
      optimizer_(costs, &Piece::optimizer_bytes),
      kept_(costs, &Piece::kept_bytes),
      fed_(costs, &Piece::fed_bytes),
      crossing_(costs, &Piece::crossing_bytes),
      working_(1) {
  // A sparse table, so that most_working_bytes() finds the maximum of any range in constant time.
  for (const Piece& piece : costs.pieces) working_[0].push_back(piece.working_bytes);
  for (size_t width = 1; 2 * width <= costs.pieces.size(); width *= 2) {
    std::vector<double> wider = working_.back();
    for (size_t i = 0; i + width < wider.size(); ++i) wider[i] = std::max(wider[i], wider[i + width]);
    working_.push_back(std::move(wider));
  }
}

double StageSizes::most_working_bytes(int begin, int end) const {
  const int level = std::bit_width(static_cast<unsigned>(end - begin)) - 1;
  return std::max(working_[level][begin], working_[level][end - (1 << level)]);
}

double StageSizes::gradient_bytes(int begin, int end) const {
  if (!costs_.updates_per_layer) return gradient_.between(begin, end);
  const auto pieces = std::span(costs_.pieces).subspan(begin, end - begin);
  return std::ranges::max_element(pieces, {}, &Piece::gradient_bytes)->gradient_bytes;
}

// With n segments a stage keeps 1/n of its activations, and n boundaries for each micro-batch in flight.
int StageSizes::recomputed_segments(int begin, int end, int in_flight) const {
  const double boundary = crossing_.between(begin, end) / (end - begin) / 2 / costs_.micro_batches;
  const double best = std::sqrt(kept_.between(begin, end) / std::max(1.0, boundary * in_flight));
  return static_cast<int>(std::clamp(std::round(best), 1.0, 64.0));
}

double StageSizes::end_bytes(int begin, int end) const {
  return ((begin > 0 ? costs_.pieces[begin - 1].crossing_bytes : 0) + costs_.pieces[end - 1].crossing_bytes) /
         costs_.micro_batches;
}

double StageSizes::stage_bytes(int begin, int end, const StageForm& form) const {
  const int in_flight = form.in_flight;
  const double ends = end_bytes(begin, end);
  double kept = kept_.between(begin, end) * in_flight;
  if (form.recomputes) {
    const int segments = recomputed_segments(begin, end, in_flight);
    const double boundary = crossing_.between(begin, end) / (end - begin) / 2 / costs_.micro_batches;
    kept = std::min(kept, (kept_.between(begin, end) / segments) + (segments * in_flight * boundary));
  }
  const double updated = updated_.between(begin, end);
  const double optimizer = optimizer_.between(begin, end);
  // Weights and their gradients, activations, and what is on its way.
  const double each = updated + gradient_bytes(begin, end) +
                      (scale_ * (kept + most_working_bytes(begin, end) + (ends * (in_flight + 1)))) +
                      (4 * fed_.between(begin, end));
  return form.copies * ((each * form.versions) + optimizer);
}

double StageSizes::frozen_bytes(int begin, int end, bool streams) const {
  const auto pieces = std::span(costs_.pieces).subspan(begin, end - begin);
  if (streams)
    return std::ranges::max_element(pieces, {}, &Piece::largest_frozen_bytes)->largest_frozen_bytes;
  double bytes = frozen_.between(begin, end);
  for (const SharedWeight& weight : costs_.shared) {
    const auto reader = std::ranges::lower_bound(weight.readers, begin);
    if (reader != weight.readers.begin() && reader != weight.readers.end() && *reader < end)
      bytes += weight.bytes;
  }
  return bytes;
}

double StageSizes::least_bytes(int begin, int end) const {
  return stage_bytes(begin, end, {.recomputes = true}) + frozen_bytes(begin, end, true) -
         (2 * scale_ * end_bytes(begin, end));
}

}  // namespace baton
