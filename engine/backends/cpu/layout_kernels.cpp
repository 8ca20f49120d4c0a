// Kernels that copy elements to other places.
#include <optional>
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/backends/cpu/walk.h"

namespace baton::cpu {
namespace {

Kernel strided_read(const KernelRequest& request, Machine machine) {
  const Strided view = strided_view(request);
  const int64_t offset = view.offset;
  const Walk<1> walk(request.outputs[0].shape, {view.strides});
  return with_storage_type(request.outputs[0].dtype, [&]<typename T>(T) -> Kernel {
    return {[=](const KernelCall& call) {
      for_ranges(*machine.pool, walk.elements(), 1, [&](int64_t begin, int64_t end) {
        walk.runs(begin, end, [&](int64_t position, int64_t count, auto offsets) {
          const T* in = call.in<T>(0) + offset + offsets[0];
          T* out = call.out<T>() + position;
          if (const int64_t step = walk.inner_steps()[0]; step == 1) {
            generate_streaming(
                out, count, [=](int64_t i) { return in[i]; }, in);
          } else if (step == 0) {
            generate(out, count, [value = *in](int64_t) { return value; });
          } else {
            for (int64_t i = 0; i < count; ++i) out[i] = in[i * step];
          }
        });
      });
    }};
  });
}

/// For an order that keeps the first axes and swaps the two runs that the rest form, as a change of layout
/// does.
std::optional<Kernel> swap_runs(const KernelRequest& request, Machine machine) {
  const Ints& order = request.attributes.ints("order");
  const Shape& shape = request.inputs[0].shape;
  int64_t kept = 0;
  while (kept < std::ssize(order) && order[kept] == kept) ++kept;
  if (kept == std::ssize(order) || request.inputs[0].dtype != DType::f32) return std::nullopt;
  Ints swapped = order;
  std::ranges::sort(swapped);
  std::rotate(swapped.begin() + kept, swapped.begin() + order[kept], swapped.end());
  const int64_t rows = span_of(shape, kept, order[kept]);
  const int64_t columns = span_of(shape, order[kept], std::ssize(shape));
  if (swapped != order) return std::nullopt;
  const auto range = [=](const KernelCall& call, int64_t begin, int64_t end) {
    for (int64_t at = begin * rows * columns; at < end * rows * columns; at += rows * columns)
      machine.routines->transpose({rows, columns, call.in(0) + at, columns, call.out() + at, rows});
  };
  return Kernel{.run = run_in_ranges(*machine.pool, span_of(shape, 0, kept), rows * columns, range),
                .announces = true};
}

Kernel transpose(const KernelRequest& request, Machine machine) {
  if (auto kernel = swap_runs(request, machine)) return *std::move(kernel);
  return strided_read(request, machine);
}

Kernel unslice(const KernelRequest& request, Machine machine) {
  const Strided layout = strided_view(request);
  const Walk<1> walk(request.inputs[0].shape, {layout.strides});
  const int64_t elements = request.outputs[0].elements();
  return with_storage_type(request.outputs[0].dtype, [&]<typename T>(T) -> Kernel {
    return {[=, offset = layout.offset](const KernelCall& call) {
      for_ranges(*machine.pool, elements, 1, [out = call.out<T>()](int64_t begin, int64_t end) {
        std::fill(out + begin, out + end, T{});
      });
      for_ranges(*machine.pool, walk.elements(), 1, [&](int64_t begin, int64_t end) {
        walk.runs(begin, end, [&](int64_t position, int64_t count, auto offsets) {
          const T* in = call.in<T>(0) + position;
          T* out = call.out<T>() + offset + offsets[0];
          const int64_t step = walk.inner_steps()[0];
          for (int64_t i = 0; i < count; ++i) out[i * step] = in[i];
        });
      });
    }};
  });
}

Kernel concat(const KernelRequest& request, Machine machine) {
  const TensorType& type = request.outputs[0];
  if (type.elements() == 0) return {[](const KernelCall&) {}};
  const int64_t rows = span_of(type.shape, 0, request.attributes.integer("axis"));
  const auto row_bytes = static_cast<int64_t>(type.bytes()) / rows;
  Ints part_bytes;
  for (const TensorType& input : request.inputs)
    part_bytes.push_back(static_cast<int64_t>(input.bytes()) / rows);
  return {[=](const KernelCall& call) {
    // By words of the output and not by its rows, of which there may be just one.
    constexpr int64_t kWord = 4;
    const int64_t bytes = rows * row_bytes;
    for_ranges(*machine.pool, ceil_div(bytes, kWord), 1, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kWord;
      const int64_t last = std::min(bytes, end * kWord);
      for (int64_t row = first / row_bytes, start = row * row_bytes; start < last; ++row) {
        for (size_t part = 0; part < part_bytes.size(); start += part_bytes[part++]) {
          const int64_t from = std::max(first, start);
          const int64_t count = std::min(last, start + part_bytes[part]) - from;
          if (count <= 0) continue;
          const std::byte* in = call.inputs[part] + (row * part_bytes[part]) + (from - start);
          generate_streaming(
              call.outputs[0] + from, count, [=](int64_t i) { return in[i]; }, in);
        }
      }
    });
  }};
}

Kernel collect(const KernelRequest& request, Machine /*machine*/) {
  return {[bytes = request.inputs[0].bytes(),
           count = request.attributes.integer("count")](const KernelCall& call) {
    std::copy_n(call.inputs[0], bytes,
                call.outputs[0] + (call.moment.micro_batch.index_in_lane % count * bytes));
  }};
}

}  // namespace

KernelTable layout_kernels() {
  return {{"Reshape", strided_read}, {"StopGradient", strided_read},
          {"Transpose", transpose},  {"Expand", strided_read},
          {"Slice", strided_read},   {"Unslice", unslice},
          {"Concat", concat},        {"Collect", collect}};
}

}  // namespace baton::cpu
