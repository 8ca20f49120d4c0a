#include "baton/engine/backends/cpu/cpu_backend.h"

#include "baton/engine/backends/cpu/simd.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/loop_kernel.h"

namespace baton::cpu {
namespace {

const Routines& widest_routines() {
#ifdef __x86_64__
  if (isa() == Isa::avx512) return kAvx512Routines;
  if (isa() == Isa::avx2) return kAvx2Routines;
#endif
  return kBaselineRoutines;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(Library library, int threads) : library_(std::move(library)), pool_(threads) {
    for (const auto family :
         {arithmetic_kernels, function_kernels, layout_kernels, indexing_kernels, reduce_kernels,
          matmul_kernels, conv_kernels, pool_kernels, normalization_kernels, box_kernels, mask_kernels}) {
      library_.kernels.merge(family());
    }
  }

  std::string_view name() const override { return library_.name; }
  std::string processor() const override {
#ifdef __aarch64__
    constexpr const char* kBaseline = "NEON";
#else
    constexpr const char* kBaseline = "baseline";
#endif
    static constexpr std::array kWidths = {kBaseline, "AVX2", "AVX-512"};
    return fmt::format("{} ({})", processor_name(), kWidths.at(static_cast<size_t>(isa())));
  }
  bool supports(std::string_view primitive) const override {
    return (library_.kernels.contains(primitive) || is_loop(primitive)) && !is_withheld(primitive);
  }
  Kernel prepare(const KernelRequest& request) override {
    if (is_loop(request.primitive)) return prepare_loop(*this, request);
    return library_.kernels.at(request.primitive)(request, {&pool_, &widest_routines(), library_.gemm});
  }
  std::vector<double> squared_norms(const std::vector<Tensor>& tensors) override {
    std::vector<double> norms;
    for (const Tensor& tensor : tensors) norms.push_back(squared_norm(pool_, tensor));
    return norms;
  }
  void update(const UpdateRule& rule, const UpdateBuffers& buffers) override {
    apply_update(pool_, rule, buffers);
  }

  void forget_kernels() override { library_.forget_kernels(); }

 private:
  Library library_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(Library library, int threads) {
  return std::make_unique<CpuBackend>(std::move(library), threads);
}

std::unique_ptr<Backend> make_eigen_backend(int threads) {
  return make_cpu_backend({"eigen", widest_routines().eigen_gemm}, threads);
}

}  // namespace baton::cpu
