// Attention in blocks, which stores no scores. primitives/attention.cpp defines it. The forward kernel keeps
// a running softmax. The backward one computes the scores again, once for the blocks that own queries and
// once for those that own keys, so that no two blocks ever add to the same gradient.
#pragma once

#include "baton/engine/backends/gpu/code/warp_products.h"

namespace baton::gpu {

struct AttentionForm {
  /// An input that broadcasts to [batch, heads, asking, asked]. Its slot is 0 if there is none.
  struct Broadcast {
    int slot = 0;
    unsigned strides[4] = {};
  };

  AttentionTiles tiles;
  int batch;
  int asking;
  int asked;
  int heads;
  int shared_heads;
  unsigned scale_bits;
  unsigned fill_bits;
  bool is_causal;
  /// With positions: a query sees so many keys, up to its own position.
  int window;
  bool splits_floats;
  Broadcast bias;
  Broadcast mask;
  Broadcast positions;
  /// The slot after the inputs of Attention.
  int first_own_slot;
  /// Of the dropout's stream, or 0.
  int random_slot;
  unsigned drop_below;
  unsigned kept_bits;
};

template <typename Own, typename AllArguments>
class Attention {
  using T = typename Own::Element;
  static constexpr AttentionForm kForm = Own::kForm;
  static constexpr int kOwn = AttentionTiles::kOwnRows;
  static constexpr int kStep = kForm.tiles.step_rows();
  static constexpr int kSize = kForm.tiles.size;
  static constexpr int kWidth = kForm.tiles.width;
  static constexpr int kAsking = kForm.asking;
  static constexpr int kAsked = kForm.asked;
  static constexpr int kHeads = kForm.heads;
  static constexpr int kSharedHeads = kForm.shared_heads;
  static constexpr bool kSplits = kForm.splits_floats;
  static constexpr int kQuerySlot = 4;
  static constexpr int kOwnSlot = kForm.first_own_slot;
  static constexpr float kScale = std::bit_cast<float>(kForm.scale_bits);
  static constexpr float kFill = std::bit_cast<float>(kForm.fill_bits);
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  /// A mask puts its fill even where causality has hidden a key.
  static constexpr bool kSkipsLaterKeys = kForm.is_causal && (kForm.mask.slot == 0 || kFill == -kInfinity);
  static constexpr unsigned kKeyBlocks = kForm.batch * kSharedHeads * ((kAsked + kOwn - 1) / kOwn);

 public:
  BATON_INLINE explicit Attention(const AllArguments& arguments) : arguments_(arguments) {}

  /// Its own slots take the result, and for each query the highest score and the inverse of the sum.
  BATON_INLINE void attend() {
    struct Shared {
      Tile<T, kOwn, kSize> queries;
      Tile<T, kStep, kSize> keys;
      Tile<T, kStep, kWidth> values;
    };
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    const int first = take_queries(block_index());
    fill_from_queries<kSize>(shared.queries, kQuerySlot, first);
    Sums<AttentionTiles::padded(kWidth)> result;
    float top[2] = {-kInfinity, -kInfinity};
    Sum total[2];
    for (int key = 0, end = end_of_keys(first); key < end; key += kStep) {
      barrier();
      fill_keys_and_values(shared, key);
      barrier();
      Sums<kStep> shares = times_transposed<kSplits>(shared.queries, shared.keys);
      Highest highest[2] = {{top[0]}, {top[1]}};
      shares.each([&](float& product, int half, int column) {
        highest[half].best =
            fmaxf(highest[half].best, product = score(product, first + row(half), key + column));
      });
      float fading[2];
      BATON_UNROLL_ALL
      for (int half = 0; half < 2; ++half) {
        const float before = top[half];
        top[half] = across_quad(highest[half]);
        total[half].total *= fading[half] = quick_exp(before - finite(top[half]));
      }
      shares.each([&](float& share, int half, int column) {
        total[half].add(share = quick_exp(share - finite(top[half])));
        share *= kept(first + row(half), key + column);
      });
      result.each([&](float& sum, int half, int /*column*/) { sum *= fading[half]; });
      add_product<kSplits>(result, shares, shared.values);
    }
    float inverse[2];
    BATON_UNROLL_ALL
    for (int half = 0; half < 2; ++half) {
      const float sum = across_quad(total[half]);
      // A row that is masked as a whole gives zeros.
      inverse[half] = sum == 0 ? 0 : 1 / sum;
      if (first + row(half) < kAsking && warp_lane() % 4 == 0)
        store(at<float>(kOwnSlot + 1) + (2 * softmax_row(first + row(half))),
              Pack<float, 2>{{finite(top[half]), inverse[half]}});
    }
    write_sums<kWidth>(result, inverse, at<T>(kOwnSlot) + (query_row(first) * kWidth), kHeads * kWidth,
                       kAsking - first);
  }

  /// Its own slots hold the result's gradient, those two numbers, and each query's sum of the gradient times
  /// the result. The next three take the gradients of query, key and value.
  BATON_INLINE void attend_backward() {
    if (block_index() < kKeyBlocks) return differentiate_keys(block_index());
    differentiate_queries(block_index() - kKeyBlocks);
  }

 private:
  /// What the backward pass needs of one query.
  struct Softmax {
    float top;
    float inverse;
    float mean_gradient;
  };

  template <typename Element>
  BATON_INLINE Element* at(int slot) const {
    return arguments_.template at<Element>(slot);
  }
  BATON_INLINE static float finite(float top) { return top == -kInfinity ? 0 : top; }
  BATON_INLINE unsigned query_row(int query) const {
    return (((sample_ * kAsking) + query) * kHeads) + head_;
  }
  BATON_INLINE unsigned softmax_row(int query) const {
    return (((sample_ * kHeads) + head_) * kAsking) + query;
  }
  BATON_INLINE unsigned key_row(int key) const {
    return (((sample_ * kAsked) + key) * kSharedHeads) + (head_ / (kHeads / kSharedHeads));
  }

  /// Returns the block's first query. The last queries go first, since they see the most keys.
  BATON_INLINE int take_queries(unsigned block) {
    constexpr unsigned kAllHeads = kForm.batch * kHeads;
    sample_ = block % kAllHeads / kHeads;
    head_ = block % kHeads;
    return (((kAsking - 1) / kOwn) - int(block / kAllHeads)) * kOwn;
  }

  BATON_INLINE int end_of_keys(int first_query) const {
    int end = kSkipsLaterKeys ? first_query + kOwn : kAsked;
    if constexpr (kForm.positions.slot != 0) {
      end = 0;
      for (int query = first_query; query < first_query + kOwn && query < kAsking; ++query) {
        const std::int64_t position = broadcast<std::int64_t, kForm.positions>(query, 0);
        end = formula::max(end, int(formula::min<std::int64_t>(position, kAsked)) + 1);
      }
    }
    return formula::min(end, +kAsked);
  }

  template <int Length, typename AnyTile>
  BATON_INLINE void fill_from_queries(AnyTile& tile, int slot, int first) const {
    tile.fill(at<T>(slot) + (query_row(first) * Length), kHeads * Length, kAsking - first);
  }

  template <typename Shared>
  BATON_INLINE void fill_keys_and_values(Shared& shared, int first) const {
    shared.keys.fill(at<T>(kQuerySlot + 1) + (key_row(first) * kSize), kSharedHeads * kSize, kAsked - first);
    shared.values.fill(at<T>(kQuerySlot + 2) + (key_row(first) * kWidth), kSharedHeads * kWidth,
                       kAsked - first);
  }

  /// The rows and columns that only fill up a tile read the last real one.
  template <typename Element, AttentionForm::Broadcast Input>
  BATON_INLINE Element broadcast(int query, int key) const {
    constexpr unsigned kSample = Input.strides[0], kHead = Input.strides[1], kQuery = Input.strides[2],
                       kKey = Input.strides[3];
    constexpr int kSlot = Input.slot;
    return at<Element>(
        kSlot)[(sample_ * kSample) + (head_ * kHead) + (formula::min(query, kAsking - 1) * kQuery) +
               (formula::min(key, kAsked - 1) * kKey)];
  }

  BATON_INLINE bool is_masked(int query, int key) const {
    if constexpr (kForm.mask.slot != 0) return broadcast<std::uint8_t, kForm.mask>(query, key) == 0;
    return false;
  }

  BATON_INLINE float score(float product, int query, int key) const {
    float value = product * kScale;
    if constexpr (kForm.bias.slot != 0) value += broadcast<float, kForm.bias>(query, key);
    if constexpr (kForm.is_causal) value = key > query ? -kInfinity : value;
    if constexpr (kForm.positions.slot != 0) {
      constexpr int kWindow = kForm.window;
      const std::int64_t age = broadcast<std::int64_t, kForm.positions>(query, 0) - key;
      value = age < 0 || age >= kWindow ? -kInfinity : value;
    }
    value = is_masked(query, key) ? kFill : value;
    return kAsked % kOwn != 0 && key >= kAsked ? -kInfinity : value;
  }

  /// What dropout multiplies the share by.
  BATON_INLINE float kept(int query, int key) const {
    if constexpr (kForm.random_slot != 0) {
      constexpr int kSlot = kForm.random_slot;
      constexpr unsigned kThreshold = kForm.drop_below;
      constexpr auto kFactor = std::bit_cast<float>(kForm.kept_bits);
      const std::uint64_t index = (std::uint64_t{softmax_row(query)} * kAsked) + key;
      return arguments_.random_words(kSlot).word(arguments_.context(), index) >= kThreshold ? kFactor : 0;
    }
    return 1;
  }

  /// A query that only fills up a tile has no share of any key.
  BATON_INLINE Softmax softmax_of(int query) const {
    if (query >= kAsking) return {kInfinity, 0, 0};
    const Pack<float, 2> saved = load<2>(at<float>(kOwnSlot + 1) + (2 * softmax_row(query)));
    return {saved.at[0], saved.at[1], at<float>(kOwnSlot + 2)[query_row(query)]};
  }

  /// Turns a product of query and key into the share that the value had, and the gradient of that share into
  /// the score's.
  BATON_INLINE void differentiate(float& product, float& gradient, const Softmax& softmax, int query,
                                  int key) const {
    const float share = quick_exp(score(product, query, key) - softmax.top) * softmax.inverse;
    const float factor = kept(query, key);
    gradient = is_masked(query, key) ? 0 : share * ((gradient * factor) - softmax.mean_gradient);
    product = share * factor;
  }

  BATON_INLINE void differentiate_queries(unsigned block) {
    struct Shared {
      Tile<T, kOwn, kSize> queries;
      Tile<T, kOwn, kWidth> gradients;
      Tile<T, kStep, kSize> keys;
      Tile<T, kStep, kWidth> values;
    };
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    const int first = take_queries(block);
    fill_from_queries<kSize>(shared.queries, kQuerySlot, first);
    fill_from_queries<kWidth>(shared.gradients, kOwnSlot, first);
    const Softmax softmaxes[2] = {softmax_of(first + row(0)), softmax_of(first + row(1))};
    Sums<AttentionTiles::padded(kSize)> of_queries;
    for (int key = 0, end = end_of_keys(first); key < end; key += kStep) {
      barrier();
      fill_keys_and_values(shared, key);
      barrier();
      Sums<kStep> shares = times_transposed<kSplits>(shared.queries, shared.keys);
      Sums<kStep> of_scores = times_transposed<kSplits>(shared.gradients, shared.values);
      shares.each_with(of_scores, [&](float& product, float& gradient, int half, int column) {
        differentiate(product, gradient, softmaxes[half], first + row(half), key + column);
      });
      add_product<kSplits>(of_queries, of_scores, shared.keys);
    }
    write_sums<kSize>(of_queries, {kScale, kScale}, at<T>(kOwnSlot + 3) + (query_row(first) * kSize),
                      kHeads * kSize, kAsking - first);
  }

  // Here the rows are keys and the columns queries, of all the heads that share those keys.
  BATON_INLINE void differentiate_keys(unsigned block) {
    constexpr unsigned kAllHeads = kForm.batch * kSharedHeads;
    constexpr int kSharers = kHeads / kSharedHeads;
    struct Shared {
      Tile<T, kOwn, kSize> keys;
      Tile<T, kOwn, kWidth> values;
      Tile<T, kStep, kSize> queries;
      Tile<T, kStep, kWidth> gradients;
      Softmax softmaxes[kStep];
    };
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    const int first = int(block / kAllHeads) * kOwn;
    const unsigned first_head = block % kSharedHeads * kSharers;
    sample_ = block % kAllHeads / kSharedHeads;
    head_ = first_head;
    const unsigned own_row = key_row(first);
    fill_keys_and_values(shared, first);
    Sums<AttentionTiles::padded(kSize)> of_keys;
    Sums<AttentionTiles::padded(kWidth)> of_values;
    for (; head_ < first_head + kSharers; ++head_) {
      for (int query = kSkipsLaterKeys ? first : 0; query < kAsking; query += kStep) {
        barrier();
        fill_from_queries<kSize>(shared.queries, kQuerySlot, query);
        fill_from_queries<kWidth>(shared.gradients, kOwnSlot, query);
        if (thread_index() < kStep)
          shared.softmaxes[thread_index()] = softmax_of(query + int(thread_index()));
        barrier();
        Sums<kStep> shares = times_transposed<kSplits>(shared.keys, shared.queries);
        Sums<kStep> of_scores = times_transposed<kSplits>(shared.values, shared.gradients);
        shares.each_with(of_scores, [&](float& product, float& gradient, int half, int column) {
          differentiate(product, gradient, shared.softmaxes[column], query + column, first + row(half));
        });
        add_product<kSplits>(of_values, shares, shared.gradients);
        add_product<kSplits>(of_keys, of_scores, shared.queries);
      }
    }
    write_sums<kSize>(of_keys, {kScale, kScale}, at<T>(kOwnSlot + 4) + (own_row * kSize),
                      kSharedHeads * kSize, kAsked - first);
    write_sums<kWidth>(of_values, {1, 1}, at<T>(kOwnSlot + 5) + (own_row * kWidth), kSharedHeads * kWidth,
                       kAsked - first);
  }

  const AllArguments& arguments_;
  unsigned sample_ = 0;
  unsigned head_ = 0;
};

template <typename Own, int Slots>
BATON_INLINE Attention<Own, Arguments<Slots>> attention_of(const Arguments<Slots>& arguments) {
  return Attention<Own, Arguments<Slots>>(arguments);
}

}  // namespace baton::gpu
