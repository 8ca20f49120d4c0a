// Portable convolution. A block of output positions at a time is unfolded into rows of patches and multiplied
// by the weights, so the buffer stays in the cache. Depthwise convolutions have no product worth making and
// run directly.
#include "baton/engine/cpu/kernels.h"
#include "baton/engine/cpu/taps.h"
#include "baton/engine/cpu/tiling.h"

namespace baton::cpu {
namespace {

class Convolution {
 public:
  Convolution(const Shape& input, const Shape& weights, const Attributes& attributes, Machine machine)
      : taps_({input, attributes}),
        machine_(machine),
        filters_(weights[0]),
        groups_(attributes.integer("groups")),
        group_channels_(weights[1]),
        group_filters_(filters_ / groups_),
        patch_(taps_.count * group_channels_),
        depthwise_(groups_ > 1 && group_channels_ == 1 && group_filters_ == 1) {
    constexpr int64_t kBlockElements = 1 << 16;
    constexpr int64_t kFewestRows = 64;
    constexpr int64_t kMostRows = 1024;
    block_rows_ = std::clamp(kBlockElements / patch_, kFewestRows, kMostRows);
  }

  Kernel forward(bool has_bias) const {
    const auto run = [=, *this](const KernelCall& call) {
      const float* weights = pack(call.in(1), call.scratch_floats());
      machine_.pool->for_each(ceil_div(rows(), block_rows_), [&](int64_t tile, int thread) {
        const Block block = block_at(tile * block_rows_, rows());
        float* out = call.out() + (block.first * filters_);
        fill_bias(has_bias ? call.in(2) : nullptr, out, block.count);
        if (depthwise_) return depthwise_forward(block, call.in(0), weights, call.out());
        float* patches = thread_buffer(call, thread);
        for (int64_t group = 0; group < groups_; ++group) {
          unfold(block, group, call.in(0), patches);
          machine_.gemm({block.count,
                         group_filters_,
                         patch_,
                         {patches, patch_, false},
                         {weights + (group * group_filters_), filters_, false},
                         out + (group * group_filters_),
                         filters_,
                         true});
        }
      });
    };
    return {run, float_bytes(shared_floats())};
  }

  // Windows overlap, so a tile is whole samples.
  Kernel input_gradient() const {
    const auto run = [=, *this](const KernelCall& call) {
      const float* weights = pack(call.in(1), call.scratch_floats());
      const int64_t tile_samples = std::max<int64_t>(1, block_rows_ / taps_.output_positions);
      const int64_t sample_elements = taps_.input_positions * taps_.channels;
      machine_.pool->for_each(ceil_div(taps_.samples, tile_samples), [&](int64_t tile, int thread) {
        const int64_t begin = tile * tile_samples;
        const int64_t end = std::min(taps_.samples, begin + tile_samples);
        std::fill(call.out() + (begin * sample_elements), call.out() + (end * sample_elements), 0.0F);
        for (int64_t row = begin * taps_.output_positions; row < end * taps_.output_positions;
             row += block_rows_) {
          add_input_gradient(block_at(row, end * taps_.output_positions), call.in(0), weights,
                             thread_buffer(call, thread), call.out());
        }
      });
    };
    return {run, float_bytes(shared_floats())};
  }

  Kernel weight_gradient() const {
    constexpr int64_t kBlocksPerTile = 4;
    const int64_t tile_rows = kBlocksPerTile * block_rows_;
    const OrderedSum sum(*machine_.pool, ceil_div(rows(), tile_rows), weight_count());
    const auto run = [=, *this](const KernelCall& call) {
      float* packed = call.scratch_floats();
      sum.run(packed, packed + shared_floats(), [&](int64_t tile, int thread, float* part) {
        std::fill_n(part, weight_count(), 0.0F);
        const int64_t end = std::min(rows(), (tile + 1) * tile_rows);
        for (int64_t row = tile * tile_rows; row < end; row += block_rows_) {
          add_weight_gradient(block_at(row, end), call.in(0), call.in(1), thread_buffer(call, thread), part);
        }
      });
      for_weights([&](int64_t stored, int64_t at) { call.out()[stored] = packed[at]; });
    };
    return {run, float_bytes(shared_floats() + sum.scratch_floats())};
  }

 private:
  /// Consecutive output positions, counted over the whole batch.
  struct Block {
    int64_t first;
    int64_t count;
  };

  int64_t rows() const { return taps_.samples * taps_.output_positions; }
  Block block_at(int64_t first, int64_t end) const { return {first, std::min(block_rows_, end - first)}; }
  int64_t weight_count() const { return filters_ * patch_; }
  int64_t buffer_floats() const { return depthwise_ ? 0 : padded_floats(block_rows_ * patch_); }
  /// The scratch starts with the packed weights, then one buffer of patches for each thread.
  int64_t shared_floats() const {
    return padded_floats(weight_count()) + (machine_.pool->threads() * buffer_floats());
  }
  float* thread_buffer(const KernelCall& call, int thread) const {
    return call.scratch_floats() + padded_floats(weight_count()) + (thread * buffer_floats());
  }

  /// Pairs each index in [filter, channel, tap] with its index in the packed order, [tap, channel, filter].
  template <typename Visit>
  void for_weights(Visit visit) const {
    for (int64_t channel = 0; channel < group_channels_; ++channel) {
      for (int64_t filter = 0; filter < filters_; ++filter) {
        for (int64_t tap = 0; tap < taps_.count; ++tap) {
          visit((filter * patch_) + (channel * taps_.count) + tap,
                (((tap * group_channels_) + channel) * filters_) + filter);
        }
      }
    }
  }

  const float* pack(const float* weights, float* packed) const {
    for_weights([&](int64_t stored, int64_t at) { packed[at] = weights[stored]; });
    return packed;
  }

  /// Calls `visit(row, tap, input_offset)`, vectorised, for each tap of the block that lies inside the input.
  template <typename Visit>
  void for_taps(Block block, const Visit& visit) const {
    vectorized([=, this] {
      int64_t sample_start = block.first / taps_.output_positions * taps_.input_positions;
      int64_t position = block.first % taps_.output_positions;
      for (int64_t row = 0; row < block.count; ++row) {
        const std::int32_t* window = taps_.at(position);
        for (int64_t tap = 0; tap < taps_.count; ++tap) {
          if (window[tap] >= 0) visit(row, tap, (sample_start + window[tap]) * taps_.channels);
        }
        if (++position < taps_.output_positions) continue;
        position = 0;
        sample_start += taps_.input_positions;
      }
    });
  }

  void fill_bias(const float* bias, float* out, int64_t count) const {
    if (bias == nullptr) return static_cast<void>(std::fill_n(out, count * filters_, 0.0F));
    vectorized([=, width = filters_] {
      for (int64_t row = 0; row < count; ++row)
        generate(out + (row * width), width, [=](int64_t i) { return bias[i]; });
    });
  }

  void unfold(Block block, int64_t group, const float* x, float* patches) const {
    const int64_t width = group_channels_;
    const int64_t patch = patch_;
    std::fill_n(patches, block.count * patch, 0.0F);
    x += group * width;
    if (width == 1)
      return for_taps(block,
                      [=](int64_t row, int64_t tap, int64_t at) { patches[(row * patch) + tap] = x[at]; });
    for_taps(block, [=](int64_t row, int64_t tap, int64_t at) {
      generate(patches + (row * patch) + (tap * width), width, [=](int64_t c) { return x[at + c]; });
    });
  }

  void depthwise_forward(Block block, const float* x, const float* weights, float* out) const {
    for_taps(block, [=, width = filters_](int64_t row, int64_t tap, int64_t at) {
      add_to(out + ((block.first + row) * width), width,
             [=](int64_t c) { return x[at + c] * weights[(tap * width) + c]; });
    });
  }

  void add_input_gradient(Block block, const float* gradient, const float* weights, float* patches,
                          float* out) const {
    gradient += block.first * filters_;
    if (depthwise_) {
      return for_taps(block, [=, width = filters_](int64_t row, int64_t tap, int64_t at) {
        add_to(out + at, width,
               [=](int64_t c) { return gradient[(row * width) + c] * weights[(tap * width) + c]; });
      });
    }
    for (int64_t group = 0; group < groups_; ++group) {
      machine_.gemm({block.count,
                     patch_,
                     group_filters_,
                     {gradient + (group * group_filters_), filters_, false},
                     {weights + (group * group_filters_), filters_, true},
                     patches,
                     patch_,
                     false});
      for_taps(block, [=, width = group_channels_, patch = patch_](int64_t row, int64_t tap, int64_t at) {
        add_to(out + at + (group * width), width,
               [=](int64_t c) { return patches[(row * patch) + (tap * width) + c]; });
      });
    }
  }

  void add_weight_gradient(Block block, const float* gradient, const float* x, float* patches,
                           float* out) const {
    gradient += block.first * filters_;
    if (depthwise_) {
      return for_taps(block, [=, width = filters_](int64_t row, int64_t tap, int64_t at) {
        add_to(out + (tap * width), width,
               [=](int64_t c) { return gradient[(row * width) + c] * x[at + c]; });
      });
    }
    for (int64_t group = 0; group < groups_; ++group) {
      unfold(block, group, x, patches);
      machine_.gemm({patch_,
                     group_filters_,
                     block.count,
                     {patches, patch_, true},
                     {gradient + (group * group_filters_), filters_, false},
                     out + (group * group_filters_),
                     filters_,
                     true});
    }
  }

  Taps taps_;
  Machine machine_;
  int64_t filters_;
  int64_t groups_;
  int64_t group_channels_;
  int64_t group_filters_;
  int64_t patch_;  ///< the inputs that one filter reads at one position
  bool depthwise_;
  int64_t block_rows_;
};

}  // namespace

KernelTable conv_kernels() {
  using Request = const KernelRequest&;
  return {
      {"Conv",
       [](Request r, Machine m) {
         return Convolution(r.inputs[0].shape, r.inputs[1].shape, r.attributes, m)
             .forward(r.inputs.size() == 3);
       }},
      {"ConvInputGrad",
       [](Request r, Machine m) {
         return Convolution(r.outputs[0].shape, r.inputs[1].shape, r.attributes, m).input_gradient();
       }},
      {"ConvWeightGrad",
       [](Request r, Machine m) {
         return Convolution(r.inputs[1].shape, r.outputs[0].shape, r.attributes, m).weight_gradient();
       }},
  };
}

}  // namespace baton::cpu
