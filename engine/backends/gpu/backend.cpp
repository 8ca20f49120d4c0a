// The back end over a Device: its table of kernels, recorded tasks, updates and transfers.
#include <numeric>
#include "baton/engine/backends/gpu/folding.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/graph/precision.h"
#include "baton/engine/memory/arena.h"
#include "baton/engine/optim/steps.h"
#include "baton/engine/runtime/loop_kernel.h"

namespace baton::gpu::BATON_TARGET {
namespace {

void set_clock(Device& device, Clock* clock, Clock now) {
  for_each(device, 1, [=] BATON_DEVICE(int64_t /*only*/) { *clock = now; });
}

template <typename Step>
void take_step(Device& device, int64_t count, StepBuffers buffers, Step step) {
  for_each(device, count, [=] BATON_DEVICE(int64_t i) { step(buffers, i); });
}

/// Leaves the sum of squares of each block. The host adds those up in double precision.
constexpr int64_t kNormBlock = 4096;
void sum_squares(Device& device, const float* x, int64_t count, float* sums) {
  for_teams(device, ceil_div(count, kNormBlock), [=] BATON_DEVICE(int64_t block) {
    const int64_t first = block * kNormBlock;
    const float sum = Team().sum(count - first < kNormBlock ? count - first : +kNormBlock,
                                 [&](int64_t i) { return x[first + i] * x[first + i]; });
    Team().once([&] { sums[block] = sum; });
  });
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::string name, std::shared_ptr<Device> device)
      : name_(std::move(name)), device_(std::move(device)), clock_(device_->allocate(sizeof(Clock))) {
    for (const auto family : {elementwise_kernels, layout_kernels, reduce_kernels, normalization_kernels,
                              product_kernels, pool_kernels})
      kernels_.merge(family());
  }

  std::string_view name() const override { return name_; }
  std::string processor() const override { return device_->name(); }
  bool supports(std::string_view primitive) const override {
    return (kernels_.contains(primitive) || is_loop(primitive)) && !is_withheld(primitive);
  }
  Kernel prepare(const KernelRequest& request) override {
    if (is_loop(request.primitive) || request.attributes.flag(kBf16)) return prepare_loop(*this, request);
    return kernels_.at(request.primitive)(request,
                                          {device_.get(), at<Clock>(clock_.get()), device_->fault()});
  }
  Memory* memory() override { return device_.get(); }
  void wait() override { device_->wait(); }

  // The first run lets the libraries load their code, which they cannot do while it is recorded.
  void run(const Moment& moment, Recording& recording, const std::function<void()>& kernels) override {
    set_clock(*device_, at<Clock>(clock_.get()),
              {moment.step, moment.micro_batch.first_sample, moment.micro_batch.index_in_lane});
    if (!std::exchange(recording.has_run, true)) return kernels();
    if (!recording.replay) recording.replay = device_->record(kernels);
    recording.replay();
  }

  std::vector<Digest> digests(const std::vector<Tensor>& tensors) override {
    Ints starts = {0};
    for (const Tensor& tensor : tensors)
      starts.push_back(starts.back() + ceil_div(tensor.elements(), kNormBlock));
    const Tensor sums = spare({DType::f32, {starts.back()}});
    for (size_t i = 0; i < tensors.size(); ++i)
      sum_squares(*device_, at(tensors[i].data()), tensors[i].elements(), at(sums.data()) + starts[i]);
    const Tensor here = sums.clone();
    std::vector<Digest> found;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const double norm = std::accumulate(here.values<float>().data() + starts[i],
                                          here.values<float>().data() + starts[i + 1], 0.0);
      // No replay has a GPU's bits anyway, so the norm stands in for the values.
      found.push_back({norm, std::bit_cast<std::uint32_t>(static_cast<float>(norm))});
    }
    return found;
  }

  void update(std::span<const ParameterUpdate> updates) override {
    for (const ParameterUpdate& update : updates) {
      const UpdateBuffers& buffers = update.buffers;
      const auto slot = [&](size_t index) {
        return buffers.slots.at(index).empty() ? nullptr : at(buffers.slots.at(index).data());
      };
      const StepBuffers places{at(buffers.weights.data()), at(buffers.gradient.data()), slot(0), slot(1)};
      with_step(update.rule,
                [&](auto step) { take_step(*device_, std::ssize(buffers.weights), places, step); });
    }
  }

  Tensor pack(const Tensor& values, const Packing& packing) override {
    if (values.memory() == nullptr || packing.is_sparse() || !packing.applies_to(values.type()))
      return Backend::pack(values, packing);
    Tensor packed = blank_dense(packing.kind, values.elements());
    const std::span<std::byte> body = packed.bytes().subspan(kPackedHeaderBytes);
    const Tensor there = spare({DType::u8, {std::ssize(body)}});
    pack_values(*device_, packing.kind, values.elements(), at(values.data()), at<std::byte>(there.data()));
    device_->copy_out(body, there.data());
    return packed;
  }

  void unpack(const Tensor& packed, const Tensor& target) override {
    const Packing packing = packing_of(packed, target.type());
    if (packing.is_lossless() || packing.is_sparse()) return Backend::unpack(packed, target);
    const std::span<std::byte> body = packed.bytes().subspan(kPackedHeaderBytes);
    const Tensor there = spare({DType::u8, {std::ssize(body)}});
    device_->copy_in(there.data(), body);
    unpack_values(*device_, packing.kind, target.elements(), at<std::byte>(there.data()), at(target.data()));
  }

 private:
  /// Valid until the next call.
  Tensor spare(TensorType type) {
    spare_.reserve(type.bytes(), device_.get());
    return Tensor::wrap(std::move(type), spare_.data(), device_.get());
  }

  std::string name_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<std::byte> clock_;
  Arena spare_;
  KernelTable kernels_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::string name, std::shared_ptr<Device> device) {
  return std::make_unique<GpuBackend>(std::move(name), std::move(device));
}

}  // namespace baton::gpu::BATON_TARGET
