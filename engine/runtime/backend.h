// The interface between the runtime and the code that computes. A back end says what it supports, then
// prepares kernels that run over buffers planned by someone else.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <set>
#include "baton/engine/base/attributes.h"
#include "baton/engine/base/spelling.h"
#include "baton/engine/formats/packing.h"
#include "baton/engine/graph/graph.h"
#include "baton/engine/optim/optimizer.h"

namespace baton {

/// All that a kernel's arithmetic may depend on.
struct KernelRequest {
  std::string_view primitive;
  const Attributes& attributes;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
};

KernelRequest request_of(const Graph& graph, const Node& node);

/// Where in the run a kernel is called. Only dropout, noise and accumulation look at it.
struct Moment {
  uint64_t seed = 0;
  int64_t step = 0;
  MicroBatch micro_batch;
  /// The seed of noise, which is the device's own.
  uint64_t secret = 0;
};

/// A frozen weight in its stored type, in memory or in a file, from one of its elements on.
struct StreamedWeights {
  const Tensor* tensor = nullptr;
  int64_t first = 0;
};

/// The addresses of a node's inputs, and then of its outputs.
using NodeArguments = std::span<std::byte* const>;

struct KernelCall {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* scratch = nullptr;
  const Moment& moment;
  /// The element-wise kernels that follow this one, if any.
  const std::function<void(int64_t, int64_t)>* followers = nullptr;
  /// If set, a kernel that may run for minutes calls this now and then, so that it does not pass for stuck.
  const std::function<void()>* still_working = nullptr;
  /// If set, what Kernel::pack_weights has made of the weights as they are now.
  const float* packed_weights = nullptr;
  /// If it has a tensor, that is Kernel::streamed_input, which then has no address.
  StreamedWeights streamed;
  /// Its EarlyPass has taken all elements, and has left its results in the scratch.
  bool had_early_pass = false;
  /// For a JoinedKernel: those of the nodes that it has taken. They are not among the `followers`.
  std::span<const NodeArguments> joined;
  /// The other tensors of floats that its followers and early passes touch, at the places that it announces.
  /// A kernel that leaves the memory idle while it computes may fetch them meanwhile.
  std::span<const float* const> companions;

  /// These elements of the first output are final, and the kernel will not touch them again. Any thread may
  /// say so.
  void finished(int64_t begin, int64_t end) const {
    if (followers != nullptr) (*followers)(begin, end);
  }

  template <typename T = float>
  const T* in(size_t index) const {
    return reinterpret_cast<const T*>(inputs[index]);
  }
  template <typename T = float>
  T* out(size_t index = 0) const {
    return reinterpret_cast<T*>(outputs[index]);
  }
  float* scratch_floats() const { return reinterpret_cast<float*>(scratch); }
};

/// The part of a kernel that only reads, such as the sums of a batch normalisation. It may run while the
/// first input is written, and is still in the cache. It writes only to the scratch.
struct EarlyPass {
  /// Before any element is there.
  std::function<void(const KernelCall&)> start;
  /// These elements are final, in each input that has the size of the first. Any thread may call it.
  std::function<void(const KernelCall&, int64_t begin, int64_t end)> take;
};

/// One of a run of nodes in a chain. Tensors that only rename another go by the id of that.
struct ChainedNode {
  KernelRequest request;
  std::vector<TensorId> inputs;
  /// Its first output.
  TensorId result = 0;
  /// The place in the run of the last node that reads the result. It is beyond the run if anything else does.
  size_t last_reader = 0;
};

/// Runs in place of a kernel and of so many of the nodes that follow it: one loop, with the same bits. It
/// need not write a result that only those nodes read.
struct JoinedKernel {
  size_t follower_count = 0;
  std::function<void(const KernelCall&)> run;
  /// If the kernel has one.
  std::function<void(const KernelCall&, int64_t begin, int64_t end)> run_range;
};

struct Kernel {
  std::function<void(const KernelCall&)> run;
  size_t scratch_bytes = 0;
  /// The kernel is still right when its first output takes the place of an input of the same type.
  bool in_place = false;
  /// It calls finished() once for each element of its first output.
  bool announces = false;
  /// For an element-wise kernel: computes some of its elements on the calling thread, with the bits that
  /// `run` gives them.
  std::function<void(const KernelCall&, int64_t begin, int64_t end)> run_range;
  /// Optional: comes before the ranges, when no input of their size need be there yet.
  std::function<void(const KernelCall&)> start_ranges;
  /// Optional. The results have the same bits with it and without.
  EarlyPass early_pass;
  /// Optional: does the part of the work that depends on one input alone, so that several calls can
  /// share it. It may use the scratch. The results have the same bits with it and without.
  std::function<void(const KernelCall&, float* packed)> pack_weights;
  size_t packed_bytes = 0;
  size_t packed_input = 1;
  /// Of the primitive's operations, those that it needs. Winograd's convolution needs fewer.
  double operations_share = 1;
  /// An input that it can read by itself, a part at a time. A weight that would be fetched for it is not.
  std::optional<size_t> streamed_input;
  /// Optional: gets its own node and those after it in its chain, and takes in the first few. All else about
  /// the result is as in this kernel.
  std::function<JoinedKernel(std::span<const ChainedNode> nodes)> join;
};

/// What one pass over a gradient finds.
struct Digest {
  /// It is not finite if any value is not.
  double squared_norm = 0;
  /// On a CPU, it changes with any one bit of a value.
  std::uint32_t checksum = 0;
};

/// What a back end keeps of a task, in order to repeat it faster.
struct Recording {
  bool has_run = false;
  std::function<void()> replay;
};

/// All of a stage's changes in one step, with what it takes to decide on them.
struct DeviceUpdate {
  /// The gradient scales in their rules do not count.
  std::span<const ParameterUpdate> parameters;
  /// By parameter. Each group is clipped by its own norm.
  std::span<const int> groups;
  /// In these, `gradient` is the next value of `weights`.
  std::span<const UpdateBuffers> statistics;
  double clip_norm = 0;
};

/// Gives the inputs that will follow. Only those that lie in tensors from `make` can be sent ahead.
using NextInputs = std::function<std::vector<Tensor>(const std::function<Tensor(const TensorType&)>& make)>;

/// What a back end needs of the places in an arena.
struct ArenaRules {
  size_t alignment = kAlignment;
  /// A small tensor keeps its place for so many more kernels, so that those need not wait for its last
  /// reader.
  int overlapping_kernels = 0;
};

/// A GPU holds up to so many logits of a chunked loss at a time, which is more than a CPU does.
inline constexpr int64_t kMostGpuLogits = 1 << 26;

/// The attribute of a lowered node that names it in profiles.
inline constexpr const char* kLabel = "label";

/// Used by one thread at a time. It must outlive its kernels.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  /// What it computes on.
  virtual std::string processor() const = 0;
  /// Back ends for which this is the same give the same bits.
  virtual std::string arithmetic() const { return fmt::format("{} on {}", name(), processor()); }
  virtual bool supports(std::string_view primitive) const = 0;
  /// The graph that it would rather run. Each task keeps its inputs and its outputs. It may call
  /// `still_working`.
  virtual Graph lower(Graph graph, const std::function<void()>& /*still_working*/) { return graph; }
  /// For a check on small cases: what lower() gives, and each other form that larger tensors would get. It
  /// throws where lower() would fall back on plain kernels, since the fast ones would then pass untried.
  virtual std::vector<Graph> lowered_forms(const Graph& graph) { return {lower(graph, {})}; }
  virtual Kernel prepare(const KernelRequest& request) = 0;
  /// Of tensors in its memory, or on a CPU of references too.
  virtual std::vector<Digest> digests(const std::vector<Tensor>& tensors) = 0;
  virtual void update(std::span<const ParameterUpdate> updates) = 0;

  /// Where the tensors of its kernels and updates must be. Null for the host.
  virtual Memory* memory() { return nullptr; }
  /// Kernels run only within this. `kernels` calls them, with the same addresses and seeds each time that it
  /// comes with one recording. They may not be done when it returns.
  virtual void run(const Moment& /*moment*/, Recording& /*recording*/, const std::function<void()>& kernels) {
    kernels();
  }
  /// It may hold work back until a result is needed, in order to start it all at once. This starts it now.
  virtual void start() {}
  /// Until all is done. Reading a tensor waits too.
  virtual void wait() {}
  /// A copy on the host, which has its values only after await_fetches(), digests() or decide_update().
  virtual Tensor fetch(const Tensor& tensor) { return tensor.clone(); }
  virtual void await_fetches() {}
  /// While it next waits for results, it may call `gather`, and send those inputs ahead.
  virtual void expect_inputs(const NextInputs& /*gather*/) {}
  virtual ArenaRules arena_rules() const { return {}; }

  /// Whether it has decide_update().
  virtual bool decides_updates() const { return false; }
  /// Takes the norms, clips by them and updates, without the host in between. If any norm is not finite, it
  /// changes nothing. Gives the gradients' digests.
  virtual std::vector<Digest> decide_update(const DeviceUpdate& update);

  /// From its memory to the host, for a link.
  virtual Tensor pack(const Tensor& values, const Packing& packing);
  /// The other way.
  virtual void unpack(const Tensor& packed, const Tensor& target);

  /// The ways in which it goes faster than by plain kernels, one at a time. It can do without any of them.
  virtual Names fast_paths() const { return {}; }
  /// What the user should know, such as why it is slower than it could be. Each is given once.
  virtual Names take_notices() { return {}; }
  /// From now on it does not support the primitive, or does not take the fast path.
  void withhold(const std::string& name) { withheld_.insert(name); }
  void offer_again(const std::string& name) { withheld_.erase(name); }

 protected:
  bool is_withheld(std::string_view primitive) const { return withheld_.contains(primitive); }

 private:
  std::set<std::string, std::less<>> withheld_;
};

/// The CPU's back ends: the tuned one, and then its check.
Names backend_names();
/// These need a GPU: in float32, and with products in TF32 or bf16.
Names gpu_backend_names();
/// "onednn" was once the fastest back end for the CPU, and now means "cpu". Any other name stays.
std::string current_backend_name(std::string_view name);

/// `name` is one of those, "auto" for the CPU's first, or "simulated" for the GPU's kernels on the host.
std::unique_ptr<Backend> make_backend(std::string_view name, int threads, int gpu = 0);

/// Runs one primitive at once, from the host's tensors to the host's.
std::vector<Tensor> run_primitive(Backend& backend, const Primitive& primitive, const Attributes& attributes,
                                  const std::vector<Tensor>& inputs, const Moment& moment);

}  // namespace baton
