// What generated kernels need of a GPU. on_host.h has the same for the simulated one.
#pragma once

#include "baton/engine/formats/narrow_floats.h"

#define BATON_INLINE __forceinline__ __device__
#define BATON_CALLED __noinline__ __device__
#define BATON_PRAGMA(text) _Pragma(#text)
#define BATON_UNROLL(turns) BATON_PRAGMA(unroll turns)
#define BATON_UNROLL_ALL _Pragma("unroll")
#define BATON_KERNEL(name, threads, slots)                    \
  extern "C" __global__ __launch_bounds__(threads) void name( \
      const __grid_constant__ Arguments<slots> arguments)

namespace baton::gpu {

BATON_INLINE unsigned thread_index() { return threadIdx.x; }
BATON_INLINE unsigned block_index() { return blockIdx.x; }
/// An argument, as a kernel addresses it.
BATON_INLINE void* reach(void* address) { return address; }

BATON_INLINE char* shared_memory() {
  extern __shared__ __align__(16) char of_block[];
  return of_block;
}
/// All threads of the block must come here.
BATON_INLINE void barrier() { __syncthreads(); }
/// The word of the lane whose index differs from this one's by these bits. The whole warp must come here.
BATON_INLINE unsigned exchange(unsigned word, unsigned bits) {
  return __shfl_xor_sync(0xffffffffU, word, bits);
}

/// Other blocks see what was written before this, once they have seen what was written after it.
BATON_INLINE void fence() { __threadfence(); }
/// Counts from 0 up to `tickets` - 1, and then starts again.
BATON_INLINE unsigned take_ticket(unsigned* counter, unsigned tickets) {
  return atomicInc(counter, tickets - 1);
}
/// Four words that another block has written.
BATON_INLINE void read_fresh(const void* from, unsigned* words) {
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from)
               : "memory");
}

/// Good to about two units in the last place.
BATON_INLINE float quick_exp(float x) { return __expf(x); }

BATON_INLINE std::uint16_t narrowed(float x) {
#if __CUDA_ARCH__ >= 800
  std::uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  return narrow_factor(x);
#endif
}

// The rest needs tensor cores. A warp holds a matrix together: lane 4 * g + t has, of the 16 x 8 sums, those
// in rows g and g + 8 and columns 2 * t and 2 * t + 1. NVIDIA's guide to PTX gives the layout of the factors.

/// The first value is in the low half.
BATON_INLINE unsigned narrowed_pair(float first, float second) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}

/// Starts to copy four floats to shared memory, or zeros if they do not exist.
BATON_INLINE void start_copy(float* to, const float* from, bool exists) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(exists ? 16 : 0)
               : "memory");
}
BATON_INLINE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Until only the thread's last `Open` groups may still be under way.
template <int Open>
BATON_INLINE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Open) : "memory");
}

BATON_INLINE unsigned nearest_tf32(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

/// Adds the product of 16 x 16 and 16 x 8 values in bf16.
BATON_INLINE void multiply_bf16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// Adds the product of 16 x 8 and 8 x 8 floats, of which it reads only 10 bits after the point.
BATON_INLINE void multiply_tf32(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// Reads four 8 x 8 matrices of bf16 from shared memory. Lane 8 * m + r names row r of matrix m.
template <bool Transposes>
BATON_INLINE void read_matrices(const std::uint16_t* row, unsigned (&words)[4]) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(row));
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

}  // namespace baton::gpu
