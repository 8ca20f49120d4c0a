// The optimizers' updates and the gradients' norms. Each is one pass of the pool over all parameters, so that
// many small ones keep the threads as busy as one large one.
#include <bit>
#include <numeric>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/base/reference.h"
#include "baton/engine/optim/steps.h"

namespace baton::cpu {
namespace {

/// The tiles of several tensors, numbered through.
class JoinedTiles {
 public:
  void add(int64_t elements, int64_t tile_size) {
    for (int64_t begin = 0; begin < elements; begin += tile_size)
      all.push_back({tensors_, begin, std::min(elements, begin + tile_size)});
    ++tensors_;
  }

  struct Piece {
    size_t tensor;
    int64_t begin;
    int64_t end;
  };
  std::vector<Piece> all;

 private:
  size_t tensors_ = 0;
};

int64_t tile_size_for(int64_t elements) {
  constexpr int64_t kMostTiles = 64;
  return std::max(kTileElements, ceil_div(elements, kMostTiles));
}

Digest digest_of(const Tensor& values, int64_t begin, int64_t end) {
  constexpr int64_t kBlock = 2048;  // summed in single precision; the blocks in double
  const float* whole = is_reference(values) ? nullptr : values.values<float>().data();
  std::array<float, kBlock> buffer;
  Digest digest;
  for (int64_t at = begin; at < end; at += kBlock) {
    const int64_t length = std::min(kBlock, end - at);
    if (whole == nullptr) read_floats(values, at, std::span(buffer).first(length));
    vectorized([length, &digest, x = whole == nullptr ? buffer.data() : whole + at] {
      // One pass takes both sums. The squares go in the lanes of sum_lanes().
      constexpr int kLanes = 16;
      std::array<float, kLanes> squares{};
      std::array<std::uint32_t, kLanes> bits{};
      const auto add = [&](int lane, float value) {
        squares[lane] += square_of(value);
        // Adding 0 gives both zeros the same bits.
        bits[lane] += std::bit_cast<std::uint32_t>(value + 0.0F);
      };
      int64_t first = 0;
      for (; first + kLanes <= length; first += kLanes) {
        fetch_ahead(x + first + kBlock, kLanes);
        BATON_SIMD
        for (int lane = 0; lane < kLanes; ++lane) add(lane, x[first + lane]);
      }
      for (int lane = 0; first + lane < length; ++lane) add(lane, x[first + lane]);
      digest.squared_norm += sum_lanes(kLanes, [&](int64_t lane) { return squares[lane]; });
      const std::uint32_t sum = std::accumulate(bits.begin(), bits.end(), 0U);
      // An odd factor loses none of a change.
      digest.checksum = (digest.checksum * 0x9e3779b1U) + sum;
    });
  }
  return digest;
}

}  // namespace

void apply_updates(ThreadPool& pool, std::span<const ParameterUpdate> updates) {
  JoinedTiles tiles;
  for (const ParameterUpdate& update : updates) {
    const int64_t elements = std::ssize(update.buffers.weights);
    tiles.add(elements, padded_floats(tile_size_for(elements)));
  }
  pool.for_each(std::ssize(tiles.all), [&](int64_t tile, int /*thread*/) {
    const JoinedTiles::Piece piece = tiles.all[tile];
    const UpdateBuffers& buffers = updates[piece.tensor].buffers;
    const StepBuffers places{buffers.weights.data(), buffers.gradient.data(), buffers.slots[0].data(),
                             buffers.slots[1].data()};
    with_step(updates[piece.tensor].rule, [&](const auto& step) {
      vectorized([=] {
        // Copies that no store can alias.
        const auto own = step;
        const StepBuffers at = places;
        const int64_t end = piece.end;
        BATON_SIMD
        for (int64_t i = piece.begin; i < end; ++i) own(at, i);
      });
    });
  });
}

std::vector<Digest> digests(ThreadPool& pool, const std::vector<Tensor>& tensors) {
  JoinedTiles tiles;
  for (const Tensor& tensor : tensors) tiles.add(tensor.elements(), tile_size_for(tensor.elements()));
  std::vector<Digest> parts(tiles.all.size());
  pool.for_each(std::ssize(parts), [&](int64_t tile, int /*thread*/) {
    const JoinedTiles::Piece piece = tiles.all[tile];
    parts[tile] = digest_of(tensors[piece.tensor], piece.begin, piece.end);
  });
  std::vector<Digest> wholes(tensors.size());
  for (size_t tile = 0; tile < parts.size(); ++tile) {
    Digest& whole = wholes[tiles.all[tile].tensor];
    whole = {whole.squared_norm + parts[tile].squared_norm,
             (whole.checksum * 0x85ebca6bU) + parts[tile].checksum};
  }
  return wholes;
}

}  // namespace baton::cpu
