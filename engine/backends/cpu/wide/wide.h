// The routines of routines.h for one instruction set. The build compiles this folder once for each, with
// BATON_ISA as the name of its namespace and BATON_ROUTINES as that of its table.
#pragma once

#include <cstddef>

#include "baton/engine/backends/cpu/routines.h"

namespace baton::cpu::BATON_ISA {

using std::int64_t;
using std::size_t;

void eigen_gemm(const Gemm& gemm);
int64_t float32_block(int64_t depth);
int64_t bf16_block(int64_t depth);
int64_t float32_column_floats(int64_t depth);
int64_t bf16_column_floats(int64_t depth);
void pack_float32(MatrixView b, int64_t depth, int64_t columns, float* panels);
void pack_bf16(MatrixView b, int64_t depth, int64_t columns, float* panels);
/// It takes any depth if `a` is not transposed.
void multiply_float32(const PanelProduct& task);
void multiply_bf16(const PanelProduct& task);
double spin();
void multiply_gathered(const GatheredProduct& task);
void transpose(const Transposition& task);
void draw_blocks(const RandomBlocks& task);
void unfold(const Unfolding& windows, const float* x, const UnfoldedBlock& block);
void fold_back(const Unfolding& windows, const UnfoldedBlock& block, float* x);
void filter_depthwise(const Depthwise& task, const float* weights, const float* bias, float* out);
void correlate_depthwise(const Depthwise& task, const float* gradient, float* out);
void max_pool(const Windows& windows, float* out);
void max_unpool(const Unpooling& task);
void winograd_filter(const Winograd& task, const float* x, const float* weights, bool has_points,
                     const float* bias, float* out);
void winograd_correlate(const Winograd& task, const float* x, const float* gradient, float* out);
void subtract_maxima(int64_t rows, int64_t width, const float* x, float* out);
void divide_by_sums(int64_t rows, int64_t width, float* x);
void softmax_gradient(int64_t rows, int64_t width, const float* g, const float* y, float* out);

}  // namespace baton::cpu::BATON_ISA
