// WebAssembly has a fused multiply-add only for vectors, so std::fma calls the C library, which imitates it
// in double precision. A file that begins with this header uses the instruction instead.
#pragma once

#include <wasm_simd128.h>

[[gnu::always_inline]] inline float baton_fused_multiply_add(float a, float b, float sum) {
  // So that they stay scalars until here. Browsers are slow to make a constant vector, and to shuffle one.
  asm("" : "+r"(a));
  asm("" : "+r"(b));
  asm("" : "+r"(sum));
  return wasm_f32x4_extract_lane(
      wasm_f32x4_relaxed_madd(wasm_f32x4_splat(a), wasm_f32x4_splat(b), wasm_f32x4_splat(sum)), 0);
}

#define __builtin_fmaf baton_fused_multiply_add
