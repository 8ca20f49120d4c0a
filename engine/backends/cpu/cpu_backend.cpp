#include "baton/engine/backends/cpu/cpu_backend.h"

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/multipliers.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/graph/precision.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/loop_kernel.h"

namespace baton::cpu {
namespace {

using Family = KernelTable (*)();

/// What the two share.
class HostBackend : public Backend {
 public:
  HostBackend(int threads, Isa widest, std::initializer_list<Family> own) : isa_(widest), pool_(threads) {
    for (const Family family : own) kernels_.merge(family());
    for (const Family family : {arithmetic_kernels, function_kernels, layout_kernels, indexing_kernels,
                                reduce_kernels, pool_kernels, batch_norm_kernels, normalization_kernels,
                                box_kernels, mask_kernels, cache_writing_kernels}) {
      kernels_.merge(family());
    }
  }

  std::string processor() const override { return fmt::format("{} ({})", processor_name(), name_of(isa_)); }
  bool supports(std::string_view primitive) const override {
    return (kernels_.contains(primitive) || is_loop(primitive)) && !is_withheld(primitive);
  }
  Kernel prepare(const KernelRequest& request) override {
    const auto found = kernels_.find(request.primitive);
    if (found == kernels_.end()) return prepare_loop(*this, request);
    const Routines& routines = routines_for(isa_);
    // Only on demand, since asking for AMX makes every signal handler of the process need a larger stack.
    const Multiplier& multiplier = request.attributes.flag(kBf16) ? bf16_multiplier(isa_) : routines.float32;
    return found->second(request, {&pool_, &routines, &narrow_routines_for(isa_), &multiplier, this});
  }
  void run(const Moment& /*moment*/, Recording& /*recording*/,
           const std::function<void()>& kernels) override {
    const KeepDenormals keep;
    kernels();
  }
  std::vector<Digest> digests(const std::vector<Tensor>& tensors) override {
    return cpu::digests(pool_, tensors);
  }
  void update(std::span<const ParameterUpdate> updates) override { apply_updates(pool_, updates); }
  // The other threads would wait while one copied a batch.
  void unpack(const Tensor& packed, const Tensor& target) override {
    if (packed.type() != target.type() || packed.memory() != nullptr) return Backend::unpack(packed, target);
    for_ranges(pool_, std::ssize(target.bytes()), 1,
               [from = packed.data(), to = target.data()](int64_t begin, int64_t end) {
                 std::copy(from + begin, from + end, to + begin);
               });
  }

 private:
  Isa isa_;
  ThreadPool pool_;
  KernelTable kernels_;
};

class TunedBackend final : public HostBackend {
 public:
  TunedBackend(int threads, Isa widest)
      : HostBackend(threads, widest,
                    {matmul_kernels, conv_kernels, attention_kernels, recurrent_kernels, fused_kernels,
                     fused_sum_kernels, head_kernels, head_class_kernels, cached_attention_kernels}) {}

  std::string_view name() const override { return "cpu"; }
  std::string arithmetic() const override { return fmt::format("cpu, arithmetic {}", kArithmeticVersion); }
};

class EigenBackend final : public HostBackend {
 public:
  explicit EigenBackend(int threads) : HostBackend(threads, isa(), {eigen_kernels}) {}

  std::string_view name() const override { return "eigen"; }
  std::string arithmetic() const override {
    return fmt::format("{}, arithmetic {}", Backend::arithmetic(), kArithmeticVersion);
  }
  Kernel prepare(const KernelRequest& request) override {
    return request.attributes.flag(kBf16) ? prepare_loop(*this, request) : HostBackend::prepare(request);
  }
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads, Isa widest) {
  return std::make_unique<TunedBackend>(threads, widest);
}

std::unique_ptr<Backend> make_eigen_backend(int threads) { return std::make_unique<EigenBackend>(threads); }

}  // namespace baton::cpu
