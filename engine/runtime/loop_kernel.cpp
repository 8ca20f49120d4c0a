#include "baton/engine/runtime/loop_kernel.h"

#include <algorithm>

#include "baton/engine/graph/loop.h"
#include "baton/engine/runtime/executable.h"

namespace baton {
namespace {

class LoopKernel {
 public:
  LoopKernel(Backend& backend, Loop loop) : loop_(std::move(loop)), body_(std::move(loop_.body), backend) {
    for (const Output& output : body_.graph().outputs) {
      const TensorType& type = body_.graph().type(output.tensor);
      copies_.push_back(backend.prepare({"Reshape", {{"shape", type.shape}}, {type}, {type}}));
    }
  }

  size_t scratch_bytes() const { return body_.arena_bytes(); }

  void run(const KernelCall& call) {
    body_.use_arena(call.scratch);
    for (int64_t turn = 0; turn < loop_.turns; ++turn) {
      const int64_t entry = loop_.is_reversed ? loop_.turns - 1 - turn : turn;
      for (const Loop::Input& input : loop_.inputs) {
        std::byte* address = call.inputs[input.index];
        if (input.access == Loop::Access::turn) address += entry * body_.graph().type(input.tensor).bytes();
        if (input.access == Loop::Access::carried && turn > 0) address = call.outputs.back();
        body_.use_state(input.tensor, address);
      }
      body_.run_within_kernel(call.moment);
      copy_outputs(call, entry);
      if (call.still_working != nullptr) (*call.still_working)();
    }
  }

 private:
  /// The carried value goes last, since another output may be the one that it replaces.
  void copy_outputs(const KernelCall& call, int64_t entry) const {
    for (size_t index = 0; index < copies_.size(); ++index) {
      const TensorId id = body_.graph().outputs[index].tensor;
      const bool is_stacked = index + 1 < copies_.size();
      std::byte* const from = body_.address(id, {});
      std::byte* const to = call.outputs[index] + (is_stacked ? entry * body_.graph().type(id).bytes() : 0);
      copies_[index].run({.inputs = {&from, 1}, .outputs = {&to, 1}, .moment = call.moment});
    }
  }

  Loop loop_;
  Executable body_;
  /// By output. They are kernels, because the host may not be able to reach the back end's memory.
  std::vector<Kernel> copies_;
};

}  // namespace

bool is_loop(std::string_view primitive) {
  return std::ranges::any_of(all_primitives(), [&](const Primitive& known) {
    return known.loop != nullptr && known.name == primitive;
  });
}

Kernel prepare_loop(Backend& backend, const KernelRequest& request) {
  const auto kernel = std::make_shared<LoopKernel>(
      backend, loop_of(find_primitive(request.primitive), {request.inputs, request.attributes}));
  return {.run = [kernel](const KernelCall& call) { kernel->run(call); },
          .scratch_bytes = kernel->scratch_bytes()};
}

}  // namespace baton
