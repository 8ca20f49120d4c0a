// A convolution of a few channels, as a model's first is. Its windows have so few terms that unfolding them
// would take as long as multiplying. So the product reads them from a padded copy of a band of one sample.
#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/padded_sample.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {
namespace {

class DirectConvolution {
 public:
  DirectConvolution(const Convolution& convolution, Machine machine)
      : padded_(convolution.window),
        filters_(convolution.filters),
        terms_(convolution.patch()),
        bands_(convolution.window.samples * padded_.bands()),
        sum_(*machine.pool, convolution.direction == Convolution::Direction::to_weights ? bands_ : 0,
             terms_ * filters_),
        machine_(machine) {}

  /// It holds the weights or their gradient as [term, filter], each thread's copy, and the parts of the sum.
  size_t scratch_bytes() const {
    return float_bytes(copy_offset(machine_.pool->threads()) + sum_.scratch_floats());
  }

  void filter(const KernelCall& call) const {
    // The kernels that follow find so many results in the first cache.
    constexpr int64_t kPieceFloats = 3072;
    float* weights = call.scratch_floats();
    machine_.routines->transpose({filters_, terms_, call.in(1), terms_, weights, filters_});
    const int64_t piece_rows = round_up(ceil_div(kPieceFloats, filters_), machine_.multiplier->fewest_rows);
    machine_.pool->for_each(bands_, [&](int64_t band, int thread) {
      float* copy = call.scratch_floats() + copy_offset(thread);
      const auto [starts, positions] = padded_.copy(band, call.in(0), copy);
      for (int64_t piece = 0; piece < positions.parts(piece_rows); ++piece) {
        const Range rows = positions.part(piece, piece_rows);
        machine_.routines->multiply_gathered({.rows = rows.size,
                                              .columns = filters_,
                                              .depth = terms_,
                                              .data = copy,
                                              .row_places = starts + (piece * piece_rows),
                                              .term_places = padded_.distances().data(),
                                              .b = weights,
                                              .bias = call.inputs.size() == 3 ? call.in(2) : nullptr,
                                              .out = call.out() + (rows.first * filters_),
                                              .out_ahead = piece_rows * filters_});
        call.finished(rows.first * filters_, rows.end() * filters_);
      }
    });
  }

  void correlate(const KernelCall& call) const {
    float* total = call.scratch_floats();
    float* own_parts = total + copy_offset(machine_.pool->threads());
    sum_.run(total, own_parts, [&](int64_t band, int thread, float* out) {
      correlate_band(call, band, total + copy_offset(thread), out);
    });
    machine_.routines->transpose({terms_, filters_, total, filters_, call.out(), terms_});
  }

 private:
  int64_t copy_offset(int thread) const {
    return padded_floats(terms_ * filters_) + (thread * padded_floats(padded_.copy_floats()));
  }

  void correlate_band(const KernelCall& call, int64_t band, float* copy, float* out) const {
    // Each tile of registers passes over this much of the gradient.
    constexpr int64_t kBlockRows = 96;
    const auto [starts, positions] = padded_.copy(band, call.in(1), copy);
    const int64_t block_rows = even_size(positions.size, kBlockRows, 1);
    for (int64_t block = 0; block < positions.parts(block_rows); ++block) {
      const Range rows = positions.part(block, block_rows);
      machine_.routines->multiply_gathered({.rows = terms_,
                                            .columns = filters_,
                                            .depth = rows.size,
                                            .data = copy,
                                            .row_places = padded_.distances().data(),
                                            .term_places = starts + (block * block_rows),
                                            .b = call.in(0) + (rows.first * filters_),
                                            .out = out,
                                            .accumulates = true,
                                            .b_ahead = block_rows * filters_});
    }
  }

  PaddedSample padded_;
  int64_t filters_, terms_, bands_;
  SumOfItems sum_;
  Machine machine_;
};

}  // namespace

std::optional<Kernel> direct_convolution(const Convolution& convolution, Machine machine) {
  constexpr int64_t kMostChannels = 4;
  // Windows that do not overlap, as a transformer's patches, are read only once, so a copy gains nothing.
  const Window& window = convolution.window;
  if (window.channels > kMostChannels || convolution.groups > 1 ||
      convolution.filters % GatheredProduct::kColumnMultiple != 0 ||
      convolution.patch() > Multiplier::kLongestBlock || window.taps() <= element_count(window.strides) ||
      convolution.direction == Convolution::Direction::to_input || machine.is_bf16())
    return std::nullopt;
  return convolution_kernel<DirectConvolution>(convolution, machine);
}

}  // namespace baton::cpu
