#include "baton/protocol/messages/pieces.h"

#include <algorithm>
#include <utility>

#include "baton/engine/base/reference.h"

namespace baton {
namespace {

class JoinedPieces final : public ValueStore {
 public:
  explicit JoinedPieces(std::map<uint64_t, Tensor> pieces) : pieces_(std::move(pieces)) {}

  void read(uint64_t offset, std::span<std::byte> out) const override {
    for (auto piece = std::prev(pieces_.upper_bound(offset)); !out.empty(); ++piece) {
      BATON_CHECK(piece != pieces_.end());
      const size_t within = offset - piece->first;
      const size_t length = std::min(out.size(), piece->second.type().bytes() - within);
      piece->second.read(within, out.first(length));
      out = out.subspan(length);
      offset += length;
    }
  }

 private:
  std::map<uint64_t, Tensor> pieces_;
};

}  // namespace

std::vector<Weight> cut_into_pieces(const Weight& whole, int64_t piece_bytes, int64_t first_byte) {
  const auto total = static_cast<int64_t>(whole.value.type().bytes());
  if (first_byte < 0 || first_byte >= total) first_byte = 0;
  if (total <= piece_bytes) return {whole};
  const Tensor bytes = whole.value.reinterpreted({DType::u8, {total}});
  std::vector<Weight> pieces;
  for (int64_t offset = first_byte; offset < total; offset += piece_bytes) {
    Weight& piece = pieces.emplace_back(whole);
    piece.value = bytes.rows(offset, std::min(piece_bytes, total - offset));
    piece.place = {.whole = whole.value.type(), .offset = offset};
  }
  return pieces;
}

std::optional<Tensor> PieceJoiner::add(const Weight& weight) {
  if (!weight.place) return weight.value;
  const auto& [whole, offset] = *weight.place;
  if (pieces_.empty() && early_.empty()) type_ = whole;
  const auto total = static_cast<int64_t>(type_.bytes());
  const auto size_of_piece = [](const Tensor& piece) { return static_cast<int64_t>(piece.type().bytes()); };
  const int64_t bytes = size_of_piece(weight.value);
  if (whole != type_ || offset < held_bytes_ || bytes == 0 || bytes > total - offset) return std::nullopt;
  early_[offset] = weight.value;
  while (auto next = early_.extract(held_bytes_)) {
    held_bytes_ += size_of_piece(next.mapped());
    pieces_.insert(std::move(next));
  }
  if (held_bytes_ < total) return std::nullopt;
  Tensor joined = refer_to(type_, std::make_shared<JoinedPieces>(std::move(pieces_)));
  *this = {};
  return joined;
}

}  // namespace baton
