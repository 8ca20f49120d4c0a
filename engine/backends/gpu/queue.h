// The way from the host to a device. Recorded tasks and copies wait here until a result is needed. A run of
// them that has come before then goes as one graph, so a steady step costs the host one launch and one wait.
#pragma once

#include <deque>
#include "baton/engine/backends/gpu/block_pool.h"
#include "baton/engine/backends/gpu/code/shared_state.h"
#include "baton/engine/backends/gpu/overlap.h"
#include "baton/engine/base/memory.h"

namespace baton::gpu {

/// With addresses as the device takes them.
struct Transfer {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  size_t bytes = 0;
};

/// One kernel for several small transfers, of which none depends on another.
using CopyKernel = Work (*)(Device& device, std::span<const Transfer> transfers);
inline constexpr size_t kMostJoinedTransfers = 64;

struct Sequence {
  /// No other sequence of its queue ever has this number.
  uint64_t number = 0;
  std::vector<Command> commands;
};

/// Everything takes effect in the order in which it is given.
class Queue final : public Memory, public std::enable_shared_from_this<Queue> {
 public:
  Queue(std::shared_ptr<Device> device, CopyKernel copy_kernel);
  ~Queue() override { drain(); }

  Device& device() const { return *device_; }
  /// As the device addresses it. Kernels cannot throw, so they write this, and the next wait throws it.
  std::byte* fault() const { return fault_.device; }
  /// Over how many streams a graph is spread. With none, all work is started piece by piece.
  void set_streams(int streams);
  /// Why the device has refused a graph, if it has. It is not asked again.
  const std::optional<std::string>& refusal() const { return refusal_; }

  /// What the work touches that is added from now on.
  void touch(std::vector<Touch> touches) { touches_ = std::move(touches); }
  void add(Work work);
  /// Takes the work that `give` adds, and does none of it.
  std::shared_ptr<const Sequence> record(const std::function<void()>& give);
  void replay(std::shared_ptr<const Sequence> sequence);

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  int64_t free_bytes() const override { return blocks_.free_bytes(); }
  void copy_in(std::byte* to, std::span<const std::byte> from) override;
  void copy_within(std::byte* to, const std::byte* from, size_t bytes) override;
  void copy_out(std::span<std::byte> to, const std::byte* from) override;
  /// A copy on the host, which has its values after the next wait of either kind.
  Tensor fetch(const Tensor& tensor);

  bool is_fetching() const { return !downloads_.empty(); }

  /// Gives the device all that is waiting here.
  void start();
  /// Work that was given after the last copy may still be under way afterwards.
  void await_copies();
  void wait();
  /// The same for a destructor: it never throws, and completes no fetch.
  void drain();
  /// How often it has waited. What was given before the last wait no longer reads any uploaded memory.
  int64_t waits() const { return waits_; }

 private:
  /// A transfer, if it has no sequence.
  struct Entry {
    std::shared_ptr<const Sequence> sequence;
    Transfer transfer;
  };
  struct Download {
    Tensor target;
    size_t offset = 0;
    std::span<const std::byte> staged;
  };

  /// Room in the staging memory, for as much of `bytes` as fits at once.
  std::span<std::byte> stage(size_t bytes);
  std::byte* for_device(const std::byte* staged) const {
    return staging_.device + (staged - staging_.host.get());
  }
  void request(const Tensor& target, const std::byte* from);
  /// The commands of the entries. Those of transfers are made in `made`.
  std::vector<const Command*> commands_of(const std::vector<Entry>& entries, std::deque<Command>& made);
  Command joined(std::span<const Transfer> transfers) const;
  /// Null if the entries are new, or are better started piece by piece.
  const Work* graph_for(const std::vector<Entry>& entries);
  void collect();

  std::shared_ptr<Device> device_;
  CopyKernel copy_kernel_;
  BlockPool blocks_;
  Pinned fault_;
  /// Transfers pass through this. It is filled from its start after each wait, so that their addresses
  /// repeat.
  Pinned staging_;
  size_t staged_bytes_ = 0;
  std::vector<Download> downloads_;

  std::vector<Touch> touches_;
  std::optional<Sequence> recording_;
  uint64_t sequences_ = 0;
  std::vector<Entry> waiting_;
  /// Whether the device has been given a mark behind the last transfer.
  bool is_marked_ = false;
  int64_t waits_ = 0;

  int streams_ = 0;
  /// By the numbers and addresses of a run of entries. The work is empty until the run comes again.
  std::map<std::vector<uint64_t>, Work> graphs_;
  std::optional<std::string> refusal_;
};

}  // namespace baton::gpu
