// The kernels of primitives/cache.cpp. A few queries look at many keys, so nothing is packed.
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

int64_t checked_position(int64_t position, int64_t length) {
  if (position >= 0 && position < length) return position;
  throw error(Code::data, "position {} is outside a cache of {}", position, length);
}

Kernel write_cache(const KernelRequest& request, Machine /*machine*/) {
  const int64_t length = request.inputs[0].shape[0];
  const int64_t width = request.inputs[0].elements() / length;
  return {[=, count = request.inputs[2].elements()](const KernelCall& call) {
    for (int64_t step = 0; step < count; ++step) {
      const int64_t position = call.out<int64_t>()[step] =
          checked_position(call.in<int64_t>(2)[step], length);
      std::copy_n(call.in(1) + (step * width), width,
                  reinterpret_cast<float*>(call.inputs[0]) + (position * width));
    }
  }};
}

Kernel cached_attention(const KernelRequest& request, Machine machine) {
  const int64_t steps = request.inputs[0].shape[0];
  const int64_t heads = request.inputs[0].shape[1];
  const int64_t size = request.inputs[0].shape[2];
  const int64_t length = request.inputs[1].shape[0];
  const int64_t shared_heads = request.inputs[1].shape[1];
  const int64_t stride = shared_heads * size;
  const int64_t window = request.attributes.integer("window");
  const float scale = request.attributes.real("scale");
  const auto attend = [=](const KernelCall& call, int64_t step, int64_t head, float* shares) {
    const int64_t end = checked_position(call.in<int64_t>(3)[step], length) + 1;
    const int64_t seen = std::min(end, window);
    const int64_t first = ((end - seen) * stride) + (head / (heads / shared_heads) * size);
    const float* query = call.in(0) + (((step * heads) + head) * size);
    for (int64_t at = 0; at < seen; ++at) {
      shares[at] = scale * sum_lanes(size, [=, key = call.in(1) + first + (at * stride)](int64_t i) {
                     return query[i] * key[i];
                   });
    }
    machine.routines->subtract_maxima(1, seen, shares, shares);
    generate(shares, seen, [=](int64_t i) { return formula::share(shares[i]); });
    machine.routines->divide_by_sums(1, seen, shares);
    float* out = call.out() + (((step * heads) + head) * size);
    std::fill_n(out, size, 0.0F);
    for (int64_t at = 0; at < seen; ++at)
      add_to(out, size, [share = shares[at], value = call.in(2) + first + (at * stride)](int64_t i) {
        return share * value[i];
      });
  };
  return {[=](const KernelCall& call) {
            machine.pool->for_each(heads * steps, [&](int64_t tile, int thread) {
              vectorized([&] {
                attend(call, tile % steps, tile / steps,
                       call.scratch_floats() + (thread * padded_floats(length)));
              });
            });
          },
          float_bytes(machine.pool->threads() * padded_floats(length))};
}

}  // namespace

KernelTable cache_writing_kernels() { return {{"WriteCache", write_cache}}; }

KernelTable cached_attention_kernels() { return {{"CachedAttention", cached_attention}}; }

}  // namespace baton::cpu
