// What generated kernels do with single elements, and how they find their arguments. One of on_cuda.h and
// on_host.h comes before it.
#pragma once

#include "baton/engine/backends/gpu/code/shared_state.h"
#include "baton/engine/graph/accumulation_order.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::gpu {

/// Neighbouring elements, which move 16 bytes at a time if there are that many.
template <typename T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T at[Count];
};

template <int Count, typename T>
BATON_INLINE Pack<T, Count> load(const T* from) {
  return *reinterpret_cast<const Pack<T, Count>*>(from);
}

template <bool FillsWords, typename T>
struct WordFor {
  using Type = unsigned;
};
template <typename T>
struct WordFor<false, T> {
  using Type = T;
};

/// Zeros if they do not exist.
template <int Count, typename T>
BATON_INLINE Pack<T, Count> load_if(bool exists, const T* from) {
  // As whole words, narrow values are not each set apart.
  using Word = typename WordFor<(sizeof(T) * Count) % 4 == 0, T>::Type;
  Pack<Word, sizeof(T) * Count / sizeof(Word)> words{};
  if (exists) words = *reinterpret_cast<const decltype(words)*>(from);
  return std::bit_cast<Pack<T, Count>>(words);
}

template <typename T, int Count>
BATON_INLINE void store(T* to, const Pack<T, Count>& values) {
  *reinterpret_cast<Pack<T, Count>*>(to) = values;
}

struct Context {
  const Clock* clock;
  Fault* fault;
  unsigned* tickets;
  char* scratch;
};

/// The words of base/philox.h, whose library NVRTC cannot read.
struct RandomWords {
  BATON_INLINE Pack<unsigned, 4> block(std::uint64_t index, std::uint64_t round) const {
    Pack<unsigned, 4> words{
        {unsigned(index), unsigned(index >> 32U), unsigned(round), unsigned(round >> 32U)}};
    BATON_UNROLL_ALL
    for (unsigned turn = 0; turn < 10; ++turn) {
      const std::uint64_t first = std::uint64_t{0xD2511F53U} * words.at[0];
      const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * words.at[2];
      words = {{unsigned(second >> 32U) ^ words.at[1] ^ (unsigned(key) + (turn * 0x9E3779B9U)),
                unsigned(second),
                unsigned(first >> 32U) ^ words.at[3] ^ (unsigned(key >> 32U) + (turn * 0xBB67AE85U)),
                unsigned(first)}};
    }
    return words;
  }

  /// Those of four elements of the micro-batch, from `first` on.
  BATON_INLINE Pack<unsigned, 4> words(const Context& context, std::uint64_t first) const {
    const std::uint64_t place = (context.clock->first_sample * words_in_sample) + first;
    const Pack<unsigned, 4> a = block(place / 4, context.clock->step);
    if (place % 4 == 0) return a;
    const Pack<unsigned, 4> b = block((place / 4) + 1, context.clock->step);
    if (place % 4 == 1) return {{a.at[1], a.at[2], a.at[3], b.at[0]}};
    if (place % 4 == 2) return {{a.at[2], a.at[3], b.at[0], b.at[1]}};
    return {{a.at[3], b.at[0], b.at[1], b.at[2]}};
  }

  /// That of one element.
  BATON_INLINE unsigned word(const Context& context, std::uint64_t index) const {
    const std::uint64_t place = (context.clock->first_sample * words_in_sample) + index;
    const Pack<unsigned, 4> four = block(place / 4, context.clock->step);
    const unsigned even = place % 4 < 2 ? four.at[0] : four.at[2];
    const unsigned odd = place % 4 < 2 ? four.at[1] : four.at[3];
    return place % 2 == 0 ? even : odd;
  }

  std::uint64_t key;
  std::uint64_t words_in_sample;
};

/// As lowering/own_primitives.h lays them out for a Launch.
template <int Slots>
struct Arguments {
  template <typename T>
  BATON_INLINE T* at(int slot) const {
    return static_cast<T*>(reach(slots[slot]));
  }
  BATON_INLINE Context context() const { return {at<Clock>(0), at<Fault>(1), at<unsigned>(2), at<char>(3)}; }
  BATON_INLINE RandomWords random_words(int slot) const {
    return {reinterpret_cast<std::uint64_t>(slots[slot]), reinterpret_cast<std::uint64_t>(slots[slot + 1])};
  }

  void* slots[Slots];
};

// Integers are computed unsigned, so that an overflow wraps around.
BATON_INLINE float sum_of(float a, float b) { return a + b; }
BATON_INLINE float difference_of(float a, float b) { return a - b; }
BATON_INLINE float product_of(float a, float b) { return a * b; }
BATON_INLINE float negative_of(float a) { return -a; }
BATON_INLINE std::int64_t sum_of(std::int64_t a, std::int64_t b) { return std::uint64_t(a) + b; }
BATON_INLINE std::int64_t difference_of(std::int64_t a, std::int64_t b) { return std::uint64_t(a) - b; }
BATON_INLINE std::int64_t product_of(std::int64_t a, std::int64_t b) { return std::uint64_t(a) * b; }
BATON_INLINE std::int64_t negative_of(std::int64_t a) { return -std::uint64_t(a); }

template <typename T>
BATON_INLINE std::uint8_t is_equal(T a, T b) {
  return a == b;
}
template <typename T>
BATON_INLINE std::uint8_t is_less(T a, T b) {
  return a < b;
}
template <typename T>
BATON_INLINE std::uint8_t is_not_zero(T a) {
  return a != 0;
}
template <typename T>
BATON_INLINE T chosen(std::uint8_t condition, T yes, T no) {
  return condition != 0 ? yes : no;
}

/// As convert_element() in base/tensor.h.
template <typename To, typename From>
BATON_INLINE To converted(From value) {
  constexpr bool kLosesFraction = From(0.5F) != 0 && To(0.5F) == 0;
  if constexpr (kLosesFraction) return value > -9.2e18F && value < 9.2e18F ? To(std::int64_t(value)) : To{};
  return To(value);
}

/// After a fault, the first row stands in.
BATON_INLINE unsigned checked_row(const Context& context, std::int64_t index, std::int64_t rows) {
  return unsigned(formula::max<std::int64_t>(row_of(context.fault, index, rows), 0));
}

/// For a label that is ignored or wrong, a number that no class has.
BATON_INLINE unsigned checked_label(const Context& context, std::int64_t label, std::int64_t ignored,
                                    std::int64_t classes) {
  return label != ignored && is_within(context.fault, Fault::Kind::label, label, 0, classes) ? unsigned(label)
                                                                                             : ~0U;
}

/// Without groups, `group` is `total`.
template <int MicroBatches, int Count>
BATON_INLINE void accumulate(const Context& context, float decay, const Pack<float, Count>& x, float* total,
                             float* group) {
  constexpr bool kHasGroups = accumulation_group(MicroBatches) > 1;
  Pack<float, Count> totals = load<Count>(total);
  Pack<float, Count> groups = load<Count>(group);
  AccumulationOrder(MicroBatches, decay).take_turn(context.clock->index_in_lane, [&](const auto& step) {
    BATON_UNROLL_ALL
    for (int lane = 0; lane < Count; ++lane) step(x.at[lane], totals.at[lane], groups.at[lane]);
  });
  store(total, totals);
  if constexpr (kHasGroups) store(group, groups);
}

}  // namespace baton::gpu
