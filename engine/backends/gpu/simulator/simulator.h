// A GPU simulated on the host. It is slow, and as awkward as a real one may be: it does no work until it
// must, runs a graph in the most unusual order that the graph allows, and fills new memory and workspaces
// with rubbish. Its addresses cannot be read by mistake: they end the process.
#pragma once

#include <deque>
#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

class Simulator final : public Device {
 public:
  struct Options {
    int64_t memory_bytes = int64_t{4} << 30U;
    /// It fails for good after the process has given it this many pieces of work.
    int64_t lasts = INT64_MAX;
    /// Its products are off by a hundredth, or its library's convolutions.
    bool multiplies_wrongly = false;
    bool convolves_wrongly = false;
    /// Its libraries plan nothing, and it captures no graph.
    bool refuses = false;
    bool allows_tf32 = false;
    /// With fewer, a small loss takes several chunks too.
    int64_t most_logits = kMostGpuLogits;
    /// The host's C++ compiler, for generated kernels. Without one it has only the plain kernels.
    std::string compiler;
    /// If set, it writes the text of each generated kernel there, and a line of its Counts at each wait.
    std::string log_folder;
  };

  struct Counts {
    /// Of graphs, and of single pieces of work.
    int64_t launches = 0;
    int64_t waits = 0;
    /// In the graph that was launched last.
    int64_t graph_pieces = 0;
  };

  explicit Simulator(Options options);

  const Counts& counts() const { return counts_; }
  /// The host's address for one of the device's.
  static std::byte* reach(const std::byte* address);
  void enqueue(Work work);

  const Features& features() const override { return features_; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  int64_t free_bytes() const override { return options_.memory_bytes - used_bytes_; }
  Pinned pin(size_t bytes) override;
  void copy(std::byte* to, const std::byte* from, size_t bytes) override;
  void copy_beside(std::byte* to, const std::byte* from, size_t bytes) override;
  void mark() override;
  void wait_for_mark() override;
  void wait() override;
  Work capture(std::span<const GraphNode> nodes) override;

 private:
  std::optional<LibraryPlan> make_plan(const BlasCall& call) override;
  std::optional<LibraryPlan> make_plan(const LibraryConvolution& convolution) override;
  std::vector<Program> make_programs(const std::vector<Source>& sources,
                                     const std::function<void()>& still_working) override;
  /// A plan that spoils its workspace before it calls `compute` with the host's addresses.
  LibraryPlan planned(std::function<void(const std::array<std::byte*, 4>&)> compute);
  /// An empty piece is a mark.
  void accept(Work work);
  void work_off(size_t pieces);

  Options options_;
  Features features_;
  Counts counts_;
  int64_t used_bytes_ = 0;
  std::deque<Work> pending_;
  /// While it captures: the pieces of the current node.
  std::vector<Work>* captured_ = nullptr;
};

}  // namespace baton::gpu
