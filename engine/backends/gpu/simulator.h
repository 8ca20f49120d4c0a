// A GPU simulated on the host. It is slow. Its addresses cannot be read by mistake: they end the process.
#pragma once

#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

class Simulator final : public Device {
 public:
  struct Flaws {
    int64_t memory_bytes = int64_t{4} << 30U;
    /// It fails for good after this many pieces of work.
    int64_t lasts = INT64_MAX;
    /// Its products are off by a hundredth.
    bool multiplies_wrongly = false;
  };

  explicit Simulator(Flaws flaws) : flaws_(flaws) {}

  /// The host's address for one of the device's.
  static std::byte* reach(const std::byte* address);
  void enqueue(std::function<void()> work);

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  int64_t free_bytes() const override { return flaws_.memory_bytes - used_bytes_; }
  void copy_in(std::byte* to, std::span<const std::byte> from) override;
  void copy_within(std::byte* to, const std::byte* from, size_t bytes) override;
  void copy_out(std::span<std::byte> to, const std::byte* from) override;

  std::string name() const override { return "a simulated GPU"; }
  Fault* fault() override { return &fault_; }
  void wait() override;
  void multiply(const BlasCall& call, const std::byte* a, const std::byte* b, std::byte* c) override;
  std::optional<ConvolutionPlan> plan(const LibraryConvolution& convolution) override;
  std::function<void()> record(const std::function<void()>& give) override;

 private:
  Flaws flaws_;
  int64_t used_bytes_ = 0;
  Fault fault_{};
  std::optional<std::vector<std::function<void()>>> recorded_;
};

}  // namespace baton::gpu
