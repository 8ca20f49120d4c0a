#include "baton/engine/runtime/loop_kernel.h"

#include <algorithm>

#include "baton/engine/graph/loop.h"
#include "baton/engine/runtime/executable.h"

namespace baton {
namespace {

class LoopKernel {
 public:
  LoopKernel(Backend& backend, Loop loop)
      : loop_(std::move(loop)),
        body_(backend.lower(std::move(loop_.body), {}), backend),
        spare_offset_(aligned(body_.arena_bytes(), backend.arena_rules().alignment)) {
    const Graph& body = body_.graph();
    // Lowering may have given the inputs other ids, and left some out.
    for (TensorId id = 0; id < std::ssize(body.tensors); ++id) {
      if (body.tensors[id].role != Role::frozen) continue;
      const size_t index = std::stoul(body.tensors[id].name);
      inputs_.push_back({index, std::ranges::find(loop_.inputs, index, &Loop::Input::index)->access, id});
    }
    std::set<TensorId> owners;
    for (const Output& output : body.outputs) {
      const TensorType& type = body.type(output.tensor);
      results_.push_back({.tensor = output.tensor,
                          .bytes = type.bytes(),
                          .is_first = owners.insert(body_.owner_of(output.tensor)).second,
                          .copy = backend.prepare({"Reshape", {{"shape", type.shape}}, {type}, {type}})});
    }
  }

  size_t scratch_bytes() const { return spare_offset_ + (loop_.turns > 1 ? results_.back().bytes : 0); }

  void run(const KernelCall& call) {
    body_.use_arena(call.scratch);
    std::byte* carried = nullptr;
    for (int64_t turn = 0; turn < loop_.turns; ++turn) {
      const int64_t entry = loop_.is_reversed ? loop_.turns - 1 - turn : turn;
      for (const Loop::Input& input : inputs_) {
        std::byte* address = call.inputs[input.index];
        if (input.access == Loop::Access::turn) address += entry * body_.graph().type(input.tensor).bytes();
        if (input.access == Loop::Access::carried && turn > 0) address = carried;
        body_.use_state(input.tensor, address);
      }
      carried = take_turn(call, entry, loop_.turns - 1 - turn);
      if (call.still_working != nullptr) (*call.still_working)();
    }
  }

 private:
  struct Result {
    TensorId tensor = 0;
    size_t bytes = 0;
    /// No earlier result has the same memory, so the body can write this one straight to its place.
    bool is_first = false;
    /// For where it cannot. It is a kernel, because the host may not be able to reach the back end's memory.
    Kernel copy;
  };

  /// The carried value goes to two places by turns, since the body reads the last one while it writes the
  /// next.
  std::byte* place_of(const KernelCall& call, size_t index, int64_t entry, int64_t turns_left) const {
    if (index + 1 < results_.size()) return call.outputs[index] + (entry * results_[index].bytes);
    return turns_left % 2 == 0 ? call.outputs[index] : call.scratch + spare_offset_;
  }

  /// Returns where the carried value is.
  std::byte* take_turn(const KernelCall& call, int64_t entry, int64_t turns_left) {
    for (size_t index = 0; index < results_.size(); ++index) {
      if (results_[index].is_first)
        body_.use_place(results_[index].tensor, place_of(call, index, entry, turns_left));
    }
    body_.run_within_kernel(call.moment);
    for (size_t index = 0; index < results_.size(); ++index) {
      std::byte* const from = body_.address(results_[index].tensor, {});
      std::byte* const to = place_of(call, index, entry, turns_left);
      // The next turn can read the carried value wherever it is.
      const bool may_stay = index + 1 == results_.size() && turns_left > 0;
      if (from != to && !may_stay)
        results_[index].copy.run({.inputs = {&from, 1}, .outputs = {&to, 1}, .moment = call.moment});
    }
    return body_.address(results_.back().tensor, {});
  }

  Loop loop_;
  Executable body_;
  size_t spare_offset_;
  std::vector<Loop::Input> inputs_;
  std::vector<Result> results_;
};

Kernel kernel_of(Backend& backend, Loop loop) {
  const auto kernel = std::make_shared<LoopKernel>(backend, std::move(loop));
  return {.run = [kernel](const KernelCall& call) { kernel->run(call); },
          .scratch_bytes = kernel->scratch_bytes()};
}

}  // namespace

bool is_loop(std::string_view primitive) {
  return std::ranges::any_of(all_primitives(), [&](const Primitive& known) {
    return known.loop != nullptr && known.name == primitive;
  });
}

Kernel prepare_loop(Backend& backend, const KernelRequest& request) {
  return kernel_of(backend, loop_of(find_primitive(request.primitive), {request.inputs, request.attributes}));
}

Kernel prepare_lowered(Backend& backend, const KernelRequest& request) {
  return kernel_of(backend,
                   expanded({request.inputs, {}}, [&](const Values& inputs, const Attributes& /*none*/) {
                     return inputs[0].builder().add(request.primitive, inputs, request.attributes);
                   }));
}

}  // namespace baton
