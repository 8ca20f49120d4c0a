// A large tensor of state crosses a link in pieces, each a Weight of its own. Its receiver keeps those that
// have come if the link breaks, so the transfer can go on where it stopped. Nothing here reads a value.
#pragma once

#include <optional>
#include <vector>

#include "baton/protocol/messages/plan_messages.h"

namespace baton {

/// From `first_byte` on, which is what a PieceJoiner holds. A tensor of at most `piece_bytes` stays as it is.
std::vector<Weight> cut_into_pieces(const Weight& whole, int64_t piece_bytes, int64_t first_byte = 0);

/// Gathers the pieces of one tensor with one set of values. They may come in any order, or twice.
class PieceJoiner {
 public:
  /// The tensor, if this makes it whole. A piece that does not fit changes nothing.
  std::optional<Tensor> add(const Weight& weight);
  /// From the start, without a gap.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  TensorType type_;
  int64_t held_bytes_ = 0;
  /// By offset: those that make up held_bytes(), and those beyond a gap.
  std::map<uint64_t, Tensor> pieces_;
  std::map<uint64_t, Tensor> early_;
};

}  // namespace baton
