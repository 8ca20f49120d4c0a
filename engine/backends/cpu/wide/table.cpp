#include "baton/engine/backends/cpu/wide/strips.h"

namespace baton::cpu {

using namespace BATON_ISA;

constexpr Routines BATON_ROUTINES = {
    .eigen_gemm = eigen_gemm,
    .float32 = {float32_block, float32_column_floats, pack_float32, multiply_float32, spin, kStripRows},
    .bf16 = {bf16_block, bf16_column_floats, pack_bf16, multiply_bf16, spin, kStripRows},
    .multiply_gathered = multiply_gathered,
    .transpose = transpose,
    .draw_blocks = draw_blocks,
    .unfold = unfold,
    .fold = fold_back,
    .filter_depthwise = filter_depthwise,
    .correlate_depthwise = correlate_depthwise,
    .max_pool = max_pool,
    .max_unpool = max_unpool,
    .winograd_filter = winograd_filter,
    .winograd_correlate = winograd_correlate,
    .subtract_maxima = subtract_maxima,
    .divide_by_sums = divide_by_sums,
    .softmax_gradient = softmax_gradient,
};

}  // namespace baton::cpu
