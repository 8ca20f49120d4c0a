// How the clients of data_parallel average their changes among themselves. All changes of one kind are laid
// end to end, and cut into a slice for each client. A client takes the mean of its slice of everyone's, in
// the order of the clients, and sends that to all. So the mean has the bits that the orchestrator would give
// it.
#pragma once

#include <array>
#include <span>

#include "baton/engine/graph/slicing.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

/// The changes of one kind.
struct MeanLayout {
  struct Change {
    int stage = 0;
    std::string name;
    TensorType type;
    int64_t first = 0;
  };

  std::vector<Change> changes;
  int64_t elements = 0;
  /// The form in which the slices travel.
  Packing packing;

  Slicing among(size_t clients) const { return {elements, static_cast<int>(clients)}; }
};

/// Gradients and statistics are weighted differently, and only gradients are compressed.
inline constexpr int kMeanOfGradients = 0;
inline constexpr int kMeanOfStatistics = 1;
using MeanLayouts = std::array<MeanLayout, 2>;

/// For a client's stages.
MeanLayouts mean_layouts(std::span<const StageProgram> stages, const Packing& exchange);

/// The form of a mean of gradients that were sent in this form. That of sparse ones goes whole, without its
/// zeros.
Packing packing_of_mean(const Packing& exchange);

/// A client reports these metrics of a ShareMean if a slice from the one at this place was not finite, or did
/// not fit.
std::string not_finite_metric(int place);
std::string malformed_metric(int place);
/// And this one for what it has sent.
inline constexpr const char* kSharedBytesMetric = "mean#bytes";

}  // namespace baton
