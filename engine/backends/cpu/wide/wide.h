// The routines of routines.h for one instruction set. The build compiles this folder once for each, with
// BATON_ISA as the name of its namespace and BATON_ROUTINES as that of its table.
#pragma once

#include <cstddef>

#include "baton/engine/backends/cpu/routines.h"

namespace baton::cpu::BATON_ISA {

using std::int64_t;
using std::size_t;

void eigen_gemm(const Gemm& gemm);
void direct_gemm(const Gemm& gemm);
int64_t depth_block(int64_t depth);
void pack_panels(MatrixView b, int64_t depth, int64_t columns, float* panels);
void multiply_panels(const PanelProduct& task);
void transpose(const Transposition& task);
void filter(const Filtering& task);
void correlate(const Correlation& task);
void filter_depthwise(const Filtering& task);
void correlate_depthwise(const Correlation& task);
void max_pool(const Windows& windows, float* out);
void max_unpool(const Windows& windows, const float* maxima, const float* gradient, float* out);
void winograd_weights(const Winograd& task, const float* weights, bool flips, float* points);
void winograd_weight_gradient(const Winograd& task, const float* points, float* weights);
void winograd_filter(const Winograd& task, const float* x, const float* points, const float* bias,
                     float* out);
void winograd_correlate(const Winograd& task, const float* x, const float* gradient, float* points);
void subtract_maxima(int64_t rows, int64_t width, const float* x, float* out);
void divide_by_sums(int64_t rows, int64_t width, float* x);
void softmax_gradient(int64_t rows, int64_t width, const float* g, const float* y, float* out);

}  // namespace baton::cpu::BATON_ISA
