#include "baton/engine/backends/gpu/backend.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>
#include "baton/engine/backends/gpu/early_inputs.h"
#include "baton/engine/backends/gpu/lowered_kernels.h"
#include "baton/engine/backends/gpu/lowering/lowering.h"
#include "baton/engine/backends/gpu/updater.h"
#include "baton/engine/graph/precision.h"
#include "baton/engine/runtime/loop_kernel.h"

namespace baton::gpu {
namespace {

// The fast paths, as messages name them.
constexpr const char* kGraphs = "graphs";
constexpr const char* kOverlap = "kernels side by side";
constexpr const char* kDeviceUpdates = "clipping on the device";
constexpr const char* kEarlyInputs = "batches sent ahead";
constexpr const char* kSharedSearch = "indices searched by warps";
constexpr const char* kLibraryProducts = "products with an epilogue or in bf16";
constexpr const char* kLibraryConvolutions = "cuDNN's convolutions";
constexpr const char* kFusion = "generated kernels";
constexpr const char* kBlockedAttention = "blocked attention";
constexpr const char* kTiledProducts = "float32 on tensor cores";
/// Each may build on those before it.
constexpr std::array kPaths = {kGraphs,           kOverlap,         kDeviceUpdates,       kEarlyInputs,
                               kSharedSearch,     kLibraryProducts, kLibraryConvolutions, kFusion,
                               kBlockedAttention, kTiledProducts};

/// A path that crashes takes the GPU from the whole process, so the check cannot leave it out. The user can.
std::set<std::string> unwanted_paths() {
  const char* text = std::getenv("BATON_GPU_WITHOUT");
  std::istringstream list(text == nullptr ? "" : text);
  std::set<std::string> paths;
  for (std::string path; std::getline(list >> std::ws, path, ',');) {
    path.erase(path.find_last_not_of(' ') + 1);
    if (std::ranges::count(kPaths, path) == 0) {
      throw error(Code::unsupported, "BATON_GPU_WITHOUT names '{}', which is not among the fast paths: {}",
                  path, fmt::join(kPaths, ", "));
    }
    paths.insert(path);
  }
  return paths;
}

/// Tells the queue what the kernel touches, so that others can run beside it.
Kernel with_touches(Kernel kernel, const KernelRequest& request, Machine machine) {
  const size_t written_inputs = request.primitive == "WriteCache" ? 1 : 0;
  kernel.run = [=, run = std::move(kernel.run), inputs = request.inputs, outputs = request.outputs,
                scratch_bytes = kernel.scratch_bytes](const KernelCall& call) {
    std::vector<Touch> touches = {{machine.clock, sizeof(Clock)}};
    if (scratch_bytes > 0) touches.push_back({call.scratch, scratch_bytes, true});
    for (size_t i = 0; i < inputs.size(); ++i)
      touches.push_back({call.inputs[i], inputs[i].bytes(), i < written_inputs});
    for (size_t i = 0; i < outputs.size(); ++i)
      touches.push_back({call.outputs[i], outputs[i].bytes(), true});
    machine.queue->touch(std::move(touches));
    run(call);
    machine.queue->touch({});
  };
  return kernel;
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::string name, std::shared_ptr<Device> device, PlainKernels kernels)
      : name_(std::move(name)),
        plain_(std::move(kernels)),
        queue_(std::make_shared<Queue>(std::move(device), plain_.copy)),
        clock_(queue_->allocate(sizeof(Clock))),
        updater_(*queue_, plain_),
        early_inputs_(*queue_) {}

  std::string_view name() const override { return name_; }
  std::string processor() const override { return queue_->device().features().name; }
  bool supports(std::string_view primitive) const override {
    return (plain_.table.contains(primitive) || is_loop(primitive) || is_lowered(primitive)) &&
           !is_withheld(primitive);
  }
  Names fast_paths() const override {
    Names paths(kPaths.begin(), kPaths.end());
    const bool compiles = queue_->device().features().compiles;
    std::erase_if(paths, [&](const std::string& path) {
      return unwanted_.contains(path) || (!compiles && (path == kFusion || path == kBlockedAttention)) ||
             (!splits_floats() && path == kTiledProducts);
    });
    return paths;
  }
  Names take_notices() override {
    if (queue_->refusal()) notices_.insert("starting its kernels one by one, because " + *queue_->refusal());
    if (early_inputs_.refusal())
      notices_.insert("sending no batch ahead, because " + *early_inputs_.refusal());
    Names fresh;
    for (const std::string& notice : std::exchange(notices_, {})) {
      if (given_notices_.insert(notice).second) fresh.push_back(notice);
    }
    return fresh;
  }

  Graph lower(Graph graph, const std::function<void()>& still_working) override {
    Target target = target_of(still_working);
    try {
      return gpu::lower(graph, target);
    } catch (const Error& failure) {
      if (failure.code() != Code::unsupported || !target.fuses) throw;
      notices_.insert(fmt::format("using plain kernels, which are slow, because {}", failure.what()));
    }
    target.fuses = target.blocks_attention = target.tiles_products = false;
    return gpu::lower(graph, target);
  }
  std::vector<Graph> lowered_forms(const Graph& graph) override {
    const std::function<void()> nobody_waits;
    Target target = target_of(nobody_waits);
    std::vector<Graph> forms = {gpu::lower(graph, target)};
    target.takes_all_as_large = true;
    if (target.fuses) forms.push_back(gpu::lower(graph, target));
    return forms;
  }
  Kernel prepare(const KernelRequest& request) override {
    const Machine machine{queue_.get(), clock_.get(), takes(kSharedSearch)};
    if (is_lowered(request.primitive))
      return with_touches(lowered_kernel(request, machine), request, machine);
    if (is_loop(request.primitive) || request.attributes.flag(kBf16)) return prepare_loop(*this, request);
    return with_touches(plain_.table.at(request.primitive)(request, machine), request, machine);
  }
  Memory* memory() override { return queue_.get(); }
  ArenaRules arena_rules() const override {
    return {.alignment = kDeviceAlignment, .overlapping_kernels = 4};
  }

  // The first run lets the libraries load their code, which they cannot do within a graph.
  void run(const Moment& moment, Recording& recording, const std::function<void()>& kernels) override {
    queue_->set_streams(!takes(kGraphs) ? 0 : (takes(kOverlap) ? kStreams : 1));
    const std::array now = {moment.step, moment.micro_batch.first_sample,
                            int64_t{moment.micro_batch.index_in_lane}};
    static_assert(sizeof(now) == sizeof(Clock));
    if (clock_values_ != now) queue_->copy_in(clock_.get(), std::as_bytes(std::span(now)));
    clock_values_ = now;
    if (!recording.has_run) {
      recording.has_run = true;
      return kernels();
    }
    if (!recording.replay)
      recording.replay = [this, sequence = queue_->record(kernels)] { queue_->replay(sequence); };
    recording.replay();
  }
  void start() override { queue_->start(); }
  void wait() override { queue_->wait(); }
  Tensor fetch(const Tensor& tensor) override { return queue_->fetch(tensor); }
  void await_fetches() override {
    if (!queue_->is_fetching()) return;
    queue_->start();
    if (const NextInputs gather = std::exchange(next_inputs_, nullptr))
      early_inputs_.send(gather([this](const TensorType& type) { return early_inputs_.make(type); }));
    if (queue_->is_fetching()) queue_->await_copies();
  }
  void expect_inputs(const NextInputs& gather) override {
    next_inputs_ = takes(kEarlyInputs) ? gather : nullptr;
  }

  std::vector<Digest> digests(const std::vector<Tensor>& tensors) override {
    return tensors.empty() ? std::vector<Digest>{} : as_digests(updater_.take_norms(tensors));
  }
  void update(std::span<const ParameterUpdate> updates) override { updater_.update(updates); }
  bool decides_updates() const override { return takes(kDeviceUpdates); }
  std::vector<Digest> decide_update(const DeviceUpdate& update) override {
    return as_digests(updater_.decide_update(update));
  }

  Tensor pack(const Tensor& values, const Packing& packing) override {
    if (values.memory() == nullptr || !has_kernels(packing) || !packing.applies_to(values.type()))
      return Backend::pack(values, packing);
    Tensor packed = blank_dense(packing.kind, values.elements());
    const std::span<std::byte> body = packed.bytes().subspan(kPackedHeaderBytes);
    const std::shared_ptr<std::byte> there = queue_->allocate(body.size());
    plain_.pack(*queue_, packing.kind, values.elements(), values.data(), there.get());
    queue_->copy_out(body, there.get());
    return packed;
  }

  void unpack(const Tensor& packed, const Tensor& target) override {
    if (packed.type() == target.type() && early_inputs_.copy(packed, target)) return;
    const Packing packing = packing_of(packed, target.type());
    if (!has_kernels(packing)) return Backend::unpack(packed, target);
    const std::span<std::byte> body = packed.bytes().subspan(kPackedHeaderBytes);
    const std::shared_ptr<std::byte> there = queue_->allocate(body.size());
    queue_->copy_in(there.get(), body);
    plain_.unpack(*queue_, packing.kind, target.elements(), there.get(), target.data());
  }

 private:
  bool takes(const char* path) const { return !is_withheld(path) && !unwanted_.contains(path); }

  Target target_of(const std::function<void()>& still_working) {
    const bool fuses = queue_->device().features().compiles && takes(kFusion);
    return {.device = queue_->device(),
            .library_products = takes(kLibraryProducts),
            .library_convolutions = takes(kLibraryConvolutions),
            .fuses = fuses,
            .blocks_attention = fuses && takes(kBlockedAttention),
            .tiles_products = fuses && splits_floats() && takes(kTiledProducts),
            .is_all_bf16 = name_ == "cuda-bf16",
            .notices = notices_,
            .still_working = still_working};
  }

  bool splits_floats() const {
    const Device::Features& features = queue_->device().features();
    return features.compiles && features.has_fast_tf32 && !features.allows_tf32;
  }

  /// The host does the others.
  static bool has_kernels(const Packing& packing) {
    using Kind = Packing::Kind;
    return packing.kind == Kind::fp16 || packing.kind == Kind::bf16 || packing.kind == Kind::int8;
  }

  // No replay has a GPU's bits anyway, so the norm stands in for the values in the checksum.
  std::vector<Digest> as_digests(const Tensor& squared_norms) {
    await_fetches();
    std::vector<Digest> found;
    for (const int64_t bits : squared_norms.values<int64_t>()) {
      const auto norm = std::bit_cast<double>(bits);
      found.push_back({norm, std::bit_cast<std::uint32_t>(static_cast<float>(norm))});
    }
    return found;
  }

  std::set<std::string> unwanted_ = unwanted_paths();
  std::string name_;
  PlainKernels plain_;
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<std::byte> clock_;
  std::optional<std::array<int64_t, 3>> clock_values_;
  Updater updater_;
  EarlyInputs early_inputs_;
  NextInputs next_inputs_;
  std::set<std::string> notices_;
  std::set<std::string> given_notices_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::string name, std::shared_ptr<Device> device,
                                      PlainKernels kernels) {
  return std::make_unique<GpuBackend>(std::move(name), std::move(device), std::move(kernels));
}

}  // namespace baton::gpu
