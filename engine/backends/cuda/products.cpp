#include "baton/engine/backends/cuda/products.h"

#include <cublasLt.h>
#include <climits>

namespace baton::gpu {
namespace {

void check_blas(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw error(Code::lost, "the GPU failed in {}: {}", doing, cublasLtGetStatusString(status));
}

void described(cublasStatus_t status) { check_blas(status, "describing a product"); }

cudaDataType_t blas_type(DType dtype) { return dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F; }

/// One matrix of each item of the batch, as it is stored.
struct Matrix {
  Matrix(DType dtype, int64_t rows, int64_t columns, int64_t batch)
      : bytes(batch * rows * columns * size_of(dtype)) {
    cublasLtMatrixLayout_t made = nullptr;
    described(cublasLtMatrixLayoutCreate(&made, blas_type(dtype), rows, columns, rows));
    layout.reset(made, cublasLtMatrixLayoutDestroy);
    if (batch == 1) return;
    const auto count = static_cast<int32_t>(batch);
    const int64_t stride = rows * columns;
    described(
        cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof(count)));
    described(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                                               sizeof(stride)));
  }

  /// A loop's body reads tensors that lie end to end, so their size limits their alignment.
  uint32_t alignment() const { return static_cast<uint32_t>(std::min(bytes & -bytes, kDeviceAlignment)); }

  size_t bytes;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout;
};

struct Description {
  Description(const BlasCall& call, bool allows_tf32)
      : a(call.factors, call.lda, call.transpose_a ? call.m : call.k, call.batch),
        b(call.factors, call.ldb, call.transpose_b ? call.k : call.n, call.batch),
        c(call.result, call.ldc, call.n, call.batch) {
    constexpr std::array kEpilogues = {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS,
                                       CUBLASLT_EPILOGUE_RELU_BIAS};
    const bool in_tf32 = allows_tf32 && call.factors == DType::f32;
    cublasLtMatmulDesc_t made = nullptr;
    described(cublasLtMatmulDescCreate(&made, in_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                       CUDA_R_32F));
    operation.reset(made, cublasLtMatmulDescDestroy);
    set(CUBLASLT_MATMUL_DESC_TRANSA, call.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, call.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, kEpilogues.at(static_cast<size_t>(call.epilogue)));
  }

  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) const {
    described(cublasLtMatmulDescSetAttribute(operation.get(), attribute, static_cast<const void*>(&value),
                                             sizeof(T)));
  }

  Matrix a, b, c;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
};

/// The best first.
std::vector<cublasLtMatmulHeuristicResult_t> candidates(cublasLtHandle_t handle, const Description& all,
                                                        DType result, uint64_t most_workspace_bytes) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  described(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    described(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace_bytes);
  // Where a long sum is divided, its parts must stay in float32.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         static_cast<uint32_t>(result == DType::f32 ? CUBLASLT_REDUCTION_SCHEME_MASK
                                                    : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, all.a.alignment());
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, all.b.alignment());
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, all.c.alignment());
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, all.c.alignment());
  std::vector<cublasLtMatmulHeuristicResult_t> found(4);
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, all.operation.get(), all.a.layout.get(), all.b.layout.get(), all.c.layout.get(),
      all.c.layout.get(), &preference, static_cast<int>(found.size()), found.data(), &count);
  found.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
  return found;
}

}  // namespace

Products::Products(CudaDevice& device) : device_(device) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "starting cuBLAS");
  handle_.reset(handle, cublasLtDestroy);
}

std::string Products::version() { return std::to_string(cublasLtGetVersion()); }

std::optional<LibraryPlan> Products::plan(const BlasCall& call) const {
  // What NVIDIA recommends for its largest GPUs.
  constexpr size_t kWorkspaceBytes = 32 << 20;
  if (std::max({call.m, call.n, call.k, call.batch}) > INT_MAX) return std::nullopt;
  if (call.factors == DType::bf16 && !device_.features().has_tensor_cores) return std::nullopt;
  const Description all(call, device_.features().allows_tf32);
  const bool has_bias = call.epilogue != Epilogue::none;
  for (const cublasLtMatmulHeuristicResult_t& candidate :
       candidates(handle_.get(), all, call.result, kWorkspaceBytes)) {
    const auto start = [this, all, candidate, has_bias](const std::array<std::byte*, 4>& tensors,
                                                        std::byte* workspace) {
      const float one = 1;
      const float zero = 0;
      if (has_bias) all.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, tensors[3]);
      check_blas(cublasLtMatmul(handle_.get(), all.operation.get(), &one, tensors[0], all.a.layout.get(),
                                tensors[1], all.b.layout.get(), &zero, tensors[2], all.c.layout.get(),
                                tensors[2], all.c.layout.get(), &candidate.algo, workspace,
                                candidate.workspaceSize, device_.stream()),
                 "a product");
    };
    LibraryPlan plan{.name = call.factors == DType::bf16 ? "cuBLAS in bf16" : "cuBLAS",
                     .workspace_bytes = candidate.workspaceSize,
                     .start = start};
    if (device_.works(plan,
                      {all.a.bytes, all.b.bytes, all.c.bytes, has_bias ? call.m * size_of(call.result) : 0}))
      return plan;
  }
  return std::nullopt;
}

}  // namespace baton::gpu
