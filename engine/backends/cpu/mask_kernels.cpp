// Kernels for masks of one bit for each value, in the layout that primitives/masks.cpp describes.
#include "baton/engine/backends/cpu/map.h"

namespace baton::cpu {
namespace {

Kernel pack_bits(const KernelRequest& request, Machine machine) {
  const int64_t count = request.inputs[0].elements();
  const int64_t bytes = request.outputs[0].elements();
  return {[=](const KernelCall& call) {
    for_ranges(*machine.pool, bytes, 1,
               [=, all = call.in<uint8_t>(0), out = call.out<uint8_t>()](int64_t begin, int64_t end) {
                 uint8_t* bits = out + begin;
                 std::fill(bits, out + end, 0);
                 for (int64_t bit = 0; (bit * bytes) + begin < count; ++bit) {
                   const uint8_t* truths = all + (bit * bytes) + begin;
                   const auto set = static_cast<uint8_t>(1U << bit);
                   generate(bits, std::min(end, count - (bit * bytes)) - begin, [=](int64_t i) {
                     return static_cast<uint8_t>(bits[i] | (truths[i] != 0 ? set : 0));
                   });
                 }
               });
  }};
}

Kernel masked(const KernelRequest& request, Machine machine) {
  const int64_t bytes = request.inputs[1].elements();
  const bool keeps = request.attributes.flag("keeps");
  return elementwise(request, machine, [=](const KernelCall& call, int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t length = std::min(end - begin, bytes - (begin % bytes));
      const unsigned bit = 1U << (begin / bytes);
      generate(call.out() + begin, length,
               [bit, wanted = keeps ? bit : 0, x = call.in(0) + begin,
                bits = call.in<uint8_t>(1) + (begin % bytes)](int64_t i) {
                 const float value = x[i];
                 return (bits[i] & bit) == wanted ? value : 0;
               });
      begin += length;
    }
  });
}

}  // namespace

KernelTable mask_kernels() { return {{"PackBits", pack_bits}, {"Masked", masked}}; }

}  // namespace baton::cpu
