// The kernels for boxes. One thread takes a whole picture.
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/primitives/box_matching.h"

namespace baton::cpu {
namespace {

Kernel target(const KernelRequest& request, Machine machine) {
  const TargetMaker maker(request.inputs, request.attributes);
  const auto run = [=](const KernelCall& call) {
    const TargetMaker::Buffers buffers{call.in(0),  call.in(1),  call.out<int64_t>(0),
                                       call.out(1), call.out(2), reinterpret_cast<Ranked*>(call.scratch)};
    machine.pool->for_each(maker.pictures, [&](int64_t picture, int /*thread*/) { maker(buffers, picture); });
  };
  return {run, maker.scratch_bytes()};
}

Kernel detection(const KernelRequest& request, Machine machine) {
  const BoxFinder finder(request.inputs, request.attributes);
  const auto run = [=](const KernelCall& call) {
    machine.pool->for_each(finder.pictures, [&](int64_t picture, int /*thread*/) {
      finder(call.in(0), call.out(), reinterpret_cast<Ranked*>(call.scratch), picture);
    });
  };
  return {run, finder.scratch_bytes()};
}

}  // namespace

KernelTable box_kernels() { return {{"MultiboxTarget", target}, {"MultiboxDetection", detection}}; }

}  // namespace baton::cpu
