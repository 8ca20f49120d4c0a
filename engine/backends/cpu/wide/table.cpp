#include "baton/engine/backends/cpu/wide/wide.h"

namespace baton::cpu {

constexpr Routines BATON_ROUTINES = {BATON_ISA::eigen_gemm,       BATON_ISA::direct_gemm,
                                     BATON_ISA::depth_block,      BATON_ISA::pack_panels,
                                     BATON_ISA::multiply_panels,  BATON_ISA::transpose,
                                     BATON_ISA::filter,           BATON_ISA::correlate,
                                     BATON_ISA::filter_depthwise, BATON_ISA::correlate_depthwise,
                                     BATON_ISA::max_pool,         BATON_ISA::max_unpool,
                                     BATON_ISA::winograd_weights, BATON_ISA::winograd_weight_gradient,
                                     BATON_ISA::winograd_filter,  BATON_ISA::winograd_correlate,
                                     BATON_ISA::subtract_maxima,  BATON_ISA::divide_by_sums,
                                     BATON_ISA::softmax_gradient};

}  // namespace baton::cpu
