// What the GPU back end needs of a GPU. engine/backends/cuda has the real one. The simulated one runs the
// same kernels on the host, so all but the calls to NVIDIA's libraries can be tested without a GPU.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include "baton/engine/backends/gpu/library.h"

namespace baton::gpu {

/// cuBLASLt chooses its kernels by alignments up to this.
inline constexpr size_t kDeviceAlignment = 256;

/// Starts something on the device, and does not wait for it.
using Work = std::function<void()>;

/// Memory of the host that the device can address too.
struct Pinned {
  std::shared_ptr<std::byte> host;
  std::byte* device = nullptr;
};

/// The text of one kernel that is compiled at run time. It is C++, over the headers in code/.
struct Source {
  /// Of its function.
  std::string name;
  std::string text;
  int threads = 0;
  int64_t shared_bytes = 0;
};

/// Starts a compiled kernel. Each argument is an address or a number.
using Program = std::function<void(int64_t blocks, std::span<const uint64_t> arguments)>;

/// A piece of work in a graph. It follows all earlier work of its stream, and the pieces that it waits for.
struct GraphNode {
  const Work* work = nullptr;
  int stream = 0;
  /// Earlier nodes, by their index.
  std::vector<size_t> waits_for;
};
inline constexpr int kStreams = 3;

/// Work is done in the order in which it is started. A failure of the device itself is Code::lost. One thread
/// at a time may use it.
class Device {
 public:
  struct Features {
    /// All that decides its bits: the model, its size, and the libraries' versions.
    std::string name;
    bool compiles = false;
    /// For bf16 and TF32.
    bool has_tensor_cores = false;
    /// Three products in TF32 are faster than one in float32, as on the GPUs for data centres.
    bool has_fast_tf32 = false;
    /// Products of float32 may keep only 10 bits of each factor.
    bool allows_tf32 = false;
    int64_t most_shared_bytes = 0;
    /// How many logits a loss works on at a time.
    int64_t most_logits = kMostGpuLogits;
  };

  virtual ~Device() = default;

  virtual const Features& features() const = 0;
  /// Null if there is no room. No work may be using a block when it is freed, and the device must outlive it.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  virtual int64_t free_bytes() const = 0;
  virtual Pinned pin(size_t bytes) = 0;

  /// Between its own memory and pinned memory, in any direction.
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  /// Starts a copy beside the work that is under way. Work that is started later follows it.
  virtual void copy_beside(std::byte* to, const std::byte* from, size_t bytes) = 0;
  /// Sets a mark behind the work that has been started. It may be part of a graph.
  virtual void mark() = 0;
  virtual void wait_for_mark() = 0;
  virtual void wait() = 0;
  /// Does none of the work. The result starts all of it, as often as it is called. Throws Code::unsupported
  /// if the device refuses.
  virtual Work capture(std::span<const GraphNode> nodes) = 0;

  /// Null if the library has no deterministic way that works. A plan lives as long as the device.
  const LibraryPlan* plan(const BlasCall& call);
  const LibraryPlan* plan(const LibraryConvolution& convolution);

  /// Compiles those that are new, and calls `still_working` now and then. Throws Code::unsupported if one
  /// fails.
  void compile(std::vector<Source> sources, const std::function<void()>& still_working);
  /// Of a text that has been compiled.
  const Program& program(const std::string& text) const { return programs_.at(text); }

 protected:
  /// For a destructor, since plans and programs may need what it destroys.
  void forget_plans();

 private:
  virtual std::optional<LibraryPlan> make_plan(const BlasCall& call) = 0;
  virtual std::optional<LibraryPlan> make_plan(const LibraryConvolution& convolution) = 0;
  virtual std::vector<Program> make_programs(const std::vector<Source>& sources,
                                             const std::function<void()>& still_working) = 0;

  std::map<BlasCall, std::optional<LibraryPlan>> products_;
  std::map<LibraryConvolution, std::optional<LibraryPlan>> convolutions_;
  std::map<std::string, Program> programs_;
};

}  // namespace baton::gpu
