#include "baton/engine/backends/gpu/lowered_kernels.h"

#include "baton/engine/backends/gpu/lowering/own_primitives.h"
#include "baton/engine/base/random.h"

namespace baton::gpu {
namespace {

using LibraryTensors = std::array<std::byte*, 4>;

template <typename Pick>
Kernel by_library(const LibraryPlan* plan, Machine machine, Pick pick) {
  BATON_CHECK(plan != nullptr);
  const auto run = [=](const KernelCall& call) {
    machine.queue->add(
        [plan, tensors = pick(call), workspace = call.scratch] { plan->start(tensors, workspace); });
  };
  return {.run = run, .scratch_bytes = plan->workspace_bytes};
}

Kernel library_product(const KernelRequest& request, Machine machine) {
  return by_library(machine.queue->device().plan(library_call_of(request)), machine,
                    [](const KernelCall& call) {
                      return LibraryTensors{call.inputs[1], call.inputs[0], call.outputs[0],
                                            call.inputs.size() > 2 ? call.inputs[2] : nullptr};
                    });
}

Kernel library_convolution(const KernelRequest& request, Machine machine) {
  using Direction = LibraryConvolution::Direction;
  const LibraryConvolution convolution = library_convolution_of(request);
  return by_library(machine.queue->device().plan(convolution), machine,
                    [direction = convolution.direction](const KernelCall& call) -> LibraryTensors {
                      if (direction == Direction::forward)
                        return {call.inputs[0], call.inputs[1], call.outputs[0]};
                      if (direction == Direction::to_input)
                        return {call.outputs[0], call.inputs[1], call.inputs[0]};
                      return {call.inputs[1], call.outputs[0], call.inputs[0]};
                    });
}

Kernel generated(const KernelRequest& request, Machine machine) {
  const Launch launch = launch_of(request.attributes);
  const Program* program = &machine.queue->device().program(launch.source.text);
  // Each kernel has tickets of its own, since others may run beside it.
  const Tensor tickets =
      launch.tickets == 0 ? Tensor() : Tensor::zeros({DType::f32, {launch.tickets}}).moved_to(machine.queue);
  const auto run = [=, blocks = launch.blocks, streams = launch.random_streams](const KernelCall& call) {
    std::vector<uint64_t> arguments;
    const auto add = [&](const std::byte* address) {
      arguments.push_back(reinterpret_cast<uintptr_t>(address));
    };
    for (const std::byte* address : {machine.clock, machine.queue->fault(), tickets.data(), call.scratch})
      add(address);
    for (const std::byte* address : call.inputs) add(address);
    for (const std::byte* address : call.outputs) add(address);
    for (const auto& [name, elements] : streams) {
      arguments.push_back(RandomStream(call.moment.seed, name).key());
      arguments.push_back(words_per_sample(call.moment.micro_batch, elements));
    }
    machine.queue->add(
        [program, blocks, arguments = std::move(arguments)] { (*program)(blocks, arguments); });
  };
  return {.run = run, .scratch_bytes = static_cast<size_t>(launch.scratch_bytes)};
}

}  // namespace

bool is_lowered(std::string_view primitive) {
  return primitive == kLibraryProduct.name || primitive == kLibraryConvolution.name ||
         primitive == kGenerated.name;
}

Kernel lowered_kernel(const KernelRequest& request, Machine machine) {
  if (request.primitive == kLibraryProduct.name) return library_product(request, machine);
  if (request.primitive == kLibraryConvolution.name) return library_convolution(request, machine);
  return generated(request, machine);
}

}  // namespace baton::gpu
