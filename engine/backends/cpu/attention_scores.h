// What happens to a block of attention's scores between its products: masks, the softmax and dropout.
#pragma once

#include <cmath>
#include <optional>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/random_words.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {

/// The rows of scores that stay in the first cache while the softmax passes over them.
inline constexpr int64_t kSoftmaxRows = 8;
/// A score that this is added to, or that it replaces, has no share beside any that is not hidden.
inline constexpr float kHiding = -1e30F;

/// One head of one sample, and a block of its queries.
struct Queries {
  int64_t sample;
  int64_t head;
  Range rows;
  /// The keys that any of them may see, and the stride of their scores.
  int64_t keys = 0;
  int64_t stride = 0;
};

/// The bias or the mask.
template <typename T>
class Overlay {
 public:
  Overlay(const KernelRequest& request, size_t first, DType dtype) {
    for (size_t input = first; input < request.inputs.size(); ++input) {
      if (request.inputs[input].dtype != dtype) continue;
      input_ = input;
      strides_ = broadcast_strides(request.inputs[input].shape, request.inputs[input].shape);
    }
  }

  explicit operator bool() const { return !strides_.empty(); }
  /// 0 if one value serves all keys.
  int64_t step() const { return strides_[3]; }
  const T* row(const KernelCall& call, const Queries& queries, int64_t row) const {
    return call.in<T>(input_) + (queries.sample * strides_[0]) + (queries.head * strides_[1]) +
           (row * strides_[2]);
  }

  /// scores[key] = change(scores[key], its value for the key).
  template <typename Change>
  void apply(const T* values, float* scores, int64_t keys, const Change& change) const {
    if (step() == 1)
      return generate(scores, keys, [=](int64_t key) { return change(scores[key], values[key]); });
    generate(scores, keys, [=, value = *values](int64_t key) { return change(scores[key], value); });
  }

 private:
  size_t input_ = 0;
  Ints strides_;
};

class Scores {
 public:
  Scores(const KernelRequest& request, size_t first, Machine machine)
      : routines_(machine.routines),
        asking_(request.inputs[first].shape[1]),
        heads_(request.inputs[first].shape[2]),
        asked_(request.inputs[first + 1].shape[1]),
        all_(request.inputs[first].shape[0] * heads_ * asking_ * asked_),
        scale_(request.attributes.real("scale")),
        fill_(request.attributes.real("fill", 0)),
        is_causal_(request.attributes.flag("causal")),
        bias_(request, first + 3, DType::f32),
        mask_(request, first + 3, DType::boolean),
        stream_(request.attributes.text("name", "")) {
    if (request.attributes.real("probability", 0) > 0) dropout_.emplace(request.attributes);
  }

  bool has_dropout() const { return dropout_.has_value(); }

  /// Leaves out the last keys if none of the queries may see them, as with causality or padding.
  void find_keys(const KernelCall& call, Queries& queries) const {
    int64_t keys = 0;
    for (int64_t row = queries.rows.end(); row-- > queries.rows.first && keys < asked_;) {
      // A query that sees nothing may share itself out among all keys.
      const auto sees = [&, bias = bias_ ? bias_.row(call, queries, row) : nullptr,
                         mask = mask_ ? mask_.row(call, queries, row) : nullptr](int64_t key) {
        if (mask != nullptr && mask[key * mask_.step()] == 0) return !(fill_ <= kHiding);
        return (!is_causal_ || key <= row) && (bias == nullptr || !(bias[key * bias_.step()] <= kHiding));
      };
      int64_t end = is_causal_ && !mask_ ? std::min(asked_, row + 1) : asked_;
      while (end > 0 && !sees(end - 1)) --end;
      keys = std::max(keys, end == 0 ? asked_ : end);
    }
    queries.keys = std::min(asked_, round_up(keys, PanelProduct::kColumnMultiple));
    queries.stride = round_up(queries.keys, 16);
  }

  /// From the product of queries and keys to their softmax.
  void to_shares(const KernelCall& call, const Queries& queries, float* block) const {
    const int64_t stride = queries.stride;
    for (int64_t part = 0; part < queries.rows.parts(kSoftmaxRows); ++part) {
      const Range rows = queries.rows.part(part, kSoftmaxRows);
      float* scores = block + (part * kSoftmaxRows * stride);
      std::array<bool, kSoftmaxRows> is_shut_out{};
      vectorized([&] {
        generate(scores, rows.size * stride, [=, scale = scale_](int64_t i) { return scores[i] * scale; });
        for (int64_t row = 0; row < rows.size; ++row)
          is_shut_out[row] = hide(call, queries, rows.first + row, scores + (row * stride));
        routines_->subtract_maxima(rows.size, stride, scores, scores);
        generate(scores, rows.size * stride, [=](int64_t i) { return formula::share(scores[i]); });
        routines_->divide_by_sums(rows.size, stride, scores);
      });
      // As in PyTorch, a query that may see nothing gives zeros.
      for (int64_t row = 0; row < rows.size; ++row) {
        if (is_shut_out[row]) std::fill_n(scores + (row * stride), stride, 0.0F);
      }
    }
  }

  /// From the gradient of the shares to that of the product.
  void to_gradient(const KernelCall& call, const Queries& queries, const float* shares, float* block) const {
    const int64_t stride = queries.stride;
    vectorized([&] {
      for (int64_t top = 0; top < queries.rows.size; top += kSoftmaxRows) {
        const int64_t rows = std::min(kSoftmaxRows, queries.rows.size - top);
        float* gradient = block + (top * stride);
        for (int64_t row = 0; row < rows; ++row) fill_padding(queries, gradient + (row * stride), 0);
        routines_->softmax_gradient(rows, stride, gradient, shares + (top * stride), gradient);
        generate(gradient, rows * stride, [=, scale = scale_](int64_t i) { return gradient[i] * scale; });
        for (int64_t row = 0; mask_ && row < rows; ++row) {
          mask_.apply(mask_.row(call, queries, queries.rows.first + top + row), gradient + (row * stride),
                      queries.keys, [](float value, uint8_t is_kept) { return is_kept != 0 ? value : 0; });
        }
      }
    });
  }

  /// Writes what dropout multiplies each share by. The words are those of a Dropout of all scores.
  void draw_dropout(const KernelCall& call, const Queries& queries, float* factors) const {
    const RandomWords stream(*routines_, call.moment, stream_);
    const MicroBatch& micro_batch = call.moment.micro_batch;
    const int64_t first = (micro_batch.first_sample * words_per_sample(micro_batch, all_)) +
                          (((queries.sample * heads_) + queries.head) * asking_ * asked_);
    vectorized([&, mask = *dropout_] {
      for (int64_t row = 0; row < queries.rows.size; ++row) {
        float* out = factors + (row * queries.stride);
        stream.for_pieces(first + ((queries.rows.first + row) * asked_), queries.keys,
                          [=](int64_t at, int64_t length, const std::uint32_t* words) {
                            generate(out + at, length, [=](int64_t i) { return mask(words[i]); });
                          });
        fill_padding(queries, out, 0);
      }
    });
  }

 private:
  /// In whole vectors, since single values would hold up the vector that is read from there next.
  static void fill_padding(const Queries& queries, float* row, float value) {
    constexpr int kLength = 16;
    float* last = row + queries.stride - kLength;
    const auto kept = static_cast<int>(kLength - (queries.stride - queries.keys));
    BATON_SIMD
    for (int i = 0; i < kLength; ++i) {
      const float old = last[i];
      last[i] = i < kept ? old : value;
    }
  }

  /// Returns whether all of the row is minus infinity.
  bool hide(const KernelCall& call, const Queries& queries, int64_t row, float* scores) const {
    const int64_t keys = queries.keys;
    if (bias_)
      bias_.apply(bias_.row(call, queries, row), scores, keys,
                  [](float score, float bias) { return score + bias; });
    if (is_causal_ && row + 1 < keys) std::fill(scores + row + 1, scores + keys, -INFINITY);
    if (mask_) {
      mask_.apply(mask_.row(call, queries, row), scores, keys,
                  [fill = fill_](float score, uint8_t is_kept) { return is_kept != 0 ? score : fill; });
    }
    fill_padding(queries, scores, -INFINITY);
    return std::all_of(scores, scores + keys, [](float score) { return score == -INFINITY; });
  }

  const Routines* routines_;
  int64_t asking_, heads_, asked_, all_;
  float scale_, fill_;
  bool is_causal_;
  Overlay<float> bias_;
  Overlay<uint8_t> mask_;
  std::string stream_;
  std::optional<DropoutMask> dropout_;
};

}  // namespace baton::cpu
