// What generated kernels need of a GPU, for the simulated one. on_cuda.h says what each function does.
#pragma once

#include "baton/engine/backends/gpu/code/fibers.h"
#include "baton/engine/formats/narrow_floats.h"

#define BATON_INLINE inline
#define BATON_CALLED static
#define BATON_UNROLL(turns)
#define BATON_UNROLL_ALL
#define BATON_KERNEL(name, threads, slots)                                                   \
  static void kernel(const Arguments<slots>& arguments);                                     \
  static void enter(const void* all) { kernel(*static_cast<const Arguments<slots>*>(all)); } \
  static void kernel(const Arguments<slots>& arguments)

namespace baton::gpu {

inline unsigned thread_index() { return Fibers::all().thread(); }
inline unsigned block_index() { return Fibers::all().block(); }
inline void* reach(void* address) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) ^ BATON_DEVICE_BIT);
}

inline char* shared_memory() { return Fibers::all().shared_memory(); }
inline void barrier() { Fibers::all().meet_block(); }
inline unsigned exchange(unsigned word, unsigned bits) {
  return Fibers::all().meet_warp(word)[(thread_index() % Fibers::kWarp) ^ bits];
}

inline void fence() {}
inline unsigned take_ticket(unsigned* counter, unsigned tickets) {
  const unsigned ticket = *counter;
  *counter = (ticket + 1) % tickets;
  return ticket;
}
inline void read_fresh(const void* from, unsigned* words) { std::memcpy(words, from, 4 * sizeof(unsigned)); }

inline float quick_exp(float x) { return std::exp(x); }
inline std::uint16_t narrowed(float x) { return to_bf16(x); }
inline unsigned narrowed_pair(float first, float second) {
  return to_bf16(first) | (unsigned{to_bf16(second)} << 16U);
}

/// A copy spoils its target at once, and arrives only when it is awaited.
inline void start_copy(float* to, const float* from, bool exists) {
  struct alignas(16) Four {
    std::array<float, 4> at;
  };
  const Four values = exists ? *reinterpret_cast<const Four*>(from) : Four{};
  *reinterpret_cast<Four*>(to) = {{NAN, NAN, NAN, NAN}};
  Fibers::all().copies().push_back({to, values.at});
}
inline void end_copy_group() { Fibers::all().copies().emplace_back(); }
template <int Open>
void await_copy_groups() {
  std::vector<Fibers::Copy>& copies = Fibers::all().copies();
  int groups = 0;
  for (const Fibers::Copy& copy : copies) groups += copy.to == nullptr ? 1 : 0;
  auto next = copies.begin();
  for (; groups > Open; ++next) {
    if (next->to == nullptr) --groups;
    if (next->to != nullptr) std::memcpy(next->to, next->values.data(), sizeof(next->values));
  }
  copies.erase(copies.begin(), next);
}

inline unsigned nearest_tf32(float x) {
  return (std::bit_cast<unsigned>(x) + (std::isfinite(x) ? 0x1000U : 0)) & 0xffffe000U;
}

/// What a lane has of the two factors.
struct Factors {
  std::array<unsigned, 4> a;
  std::array<unsigned, 2> b;
};

/// Each word holds `PerWord` neighbours along the depth, and `value(word, which)` gives one.
template <unsigned PerWord, typename Value>
void multiply_together(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, Value value) {
  const Factors* lanes = Fibers::all().meet_warp(Factors{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  const unsigned lane = thread_index() % Fibers::kWarp;
  for (unsigned own = 0; own < 4; ++own) {
    const unsigned column = (2 * (lane % 4)) + (own % 2);
    for (unsigned depth = 0; depth < 8 * PerWord; ++depth) {
      const unsigned holder = depth / PerWord % 4;
      const unsigned half = depth / PerWord / 4;
      sums[own] += value(lanes[(lane / 4 * 4) + holder].a[(2 * half) + (own / 2)], depth % PerWord) *
                   value(lanes[(4 * column) + holder].b[half], depth % PerWord);
    }
  }
}

inline void multiply_bf16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiply_together<2>(sums, a, b0, b1,
                       [](unsigned word, unsigned which) { return from_bf16(word >> (16 * which)); });
}

inline void multiply_tf32(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiply_together<1>(sums, a, b0, b1,
                       [](unsigned word, unsigned) { return std::bit_cast<float>(word & 0xffffe000U); });
}

template <bool Transposes>
void read_matrices(const std::uint16_t* row, unsigned (&words)[4]) {
  struct alignas(16) Row {
    std::array<std::uint16_t, 8> at;
  };
  const Row* rows = Fibers::all().meet_warp(*reinterpret_cast<const Row*>(row));
  const unsigned group = thread_index() % Fibers::kWarp / 4;
  const unsigned pair = 2 * (thread_index() % 4);
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const Row* own = rows + (8 * matrix);
    const auto at = [&](unsigned along) -> unsigned {
      return Transposes ? own[along].at[group] : own[group].at[along];
    };
    words[matrix] = at(pair) | (at(pair + 1) << 16U);
  }
}

}  // namespace baton::gpu
