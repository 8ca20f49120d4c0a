// Eigen fixes its instruction set at compile time. The build renames its namespace for each, so that the
// linker cannot merge copies of different widths.
#include <Eigen/Core>

#include "baton/engine/backends/cpu/wide/wide.h"

namespace baton::cpu::BATON_ISA {
namespace {

// Fixed blocks. Eigen's own follow the cache sizes that it detects, which would make rounding differ between
// machines.
constexpr Eigen::Index kBlockDepth = 256;
constexpr Eigen::Index kBlockRows = 240;
constexpr Eigen::Index kBlockColumns = 512;

/// Packing buffers that live as long as the thread, so that a product allocates nothing.
class Blocking : public Eigen::internal::level3_blocking<float, float> {
 public:
  Blocking() {
    m_blockA = buffer_.data();
    m_blockB = buffer_.data() + (kBlockDepth * kBlockRows);
    m_kc = kBlockDepth;
    m_mc = kBlockRows;
    m_nc = kBlockColumns;
  }

 private:
  Eigen::VectorXf buffer_{kBlockDepth * (kBlockRows + kBlockColumns)};
};

template <int OrderA, int OrderB>
void multiply(const Gemm& gemm, Blocking& blocking) {
  Eigen::internal::general_matrix_matrix_product<Eigen::Index, float, OrderA, false, float, OrderB, false,
                                                 Eigen::RowMajor, 1>::run(gemm.rows, gemm.columns, gemm.depth,
                                                                          gemm.a.data, gemm.a.stride,
                                                                          gemm.b.data, gemm.b.stride,
                                                                          gemm.out, 1, gemm.out_stride, 1.0F,
                                                                          blocking);
}

}  // namespace

void eigen_gemm(const Gemm& gemm) {
  thread_local Blocking blocking;
  for (std::int64_t row = 0; row < gemm.rows && !gemm.accumulate; ++row) {
    __builtin_memset(gemm.out + (row * gemm.out_stride), 0, gemm.columns * sizeof(float));
  }
  if (gemm.a.transposed) {
    (gemm.b.transposed ? multiply<Eigen::ColMajor, Eigen::ColMajor>
                       : multiply<Eigen::ColMajor, Eigen::RowMajor>)(gemm, blocking);
  } else {
    (gemm.b.transposed ? multiply<Eigen::RowMajor, Eigen::ColMajor>
                       : multiply<Eigen::RowMajor, Eigen::RowMajor>)(gemm, blocking);
  }
}

}  // namespace baton::cpu::BATON_ISA
