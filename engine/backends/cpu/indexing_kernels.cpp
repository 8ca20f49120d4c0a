// Kernels that follow indices.
#include <cstring>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/backends/cpu/weight_reader.h"
#include "baton/engine/primitives/sorting.h"

namespace baton::cpu {
namespace {

/// The indexed tensor seen as [outer, length, inner], and the number of indices.
struct Lookup {
  Lookup(const KernelRequest& request, const Shape& whole) : count(request.inputs[1].elements()) {
    const int64_t axis = request.attributes.integer("axis");
    outer = span_of(whole, 0, axis);
    length = whole[axis];
    inner = span_of(whole, axis + 1, std::ssize(whole));
  }

  /// Where, in the indexed tensor, the row for an index starts.
  int64_t offset(int64_t item, int64_t index) const {
    if (index < -length || index >= length) refuse(index);
    return ((item * length) + (index < 0 ? index + length : index)) * inner;
  }

  [[noreturn, gnu::noinline]] void refuse(int64_t index) const {
    throw error(Code::data, "index {} is outside a table of {} entries", index, length);
  }

  int64_t count;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

Kernel gather(const KernelRequest& request, Machine machine) {
  const Lookup lookup(request, request.inputs[0].shape);
  const size_t width = size_of(request.inputs[0].dtype);
  const auto run = [=](const KernelCall& call) {
    for_ranges(*machine.pool, lookup.outer * lookup.count, lookup.inner, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t from = lookup.offset(row / lookup.count, call.in<int64_t>(1)[row % lookup.count]);
        if (call.streamed.tensor != nullptr) {
          read_widened(*machine.narrow, {call, 0}, from, lookup.inner, call.out() + (row * lookup.inner));
        } else {
          std::memcpy(call.outputs[0] + (row * lookup.inner * width), call.inputs[0] + (from * width),
                      lookup.inner * width);
        }
      }
    });
  };
  // An embedding reads few of its rows. Short ones would each cost a call to the system.
  constexpr int64_t kLeastStreamedRow = 32;
  const bool streams = request.inputs[0].dtype == DType::f32 && lookup.inner >= kLeastStreamedRow;
  return {.run = run, .streamed_input = streams ? std::optional<size_t>(0) : std::nullopt};
}

// Indices may repeat, so one thread adds all rows of an item, in order.
template <typename T>
Kernel add_rows(const Lookup& lookup, Machine machine) {
  const int64_t item_elements = lookup.length * lookup.inner;
  return {[=](const KernelCall& call) {
    for_ranges(*machine.pool, lookup.outer, item_elements, [&](int64_t begin, int64_t end) {
      std::fill(call.out<T>() + (begin * item_elements), call.out<T>() + (end * item_elements), T{0});
      for (int64_t row = begin * lookup.count; row < end * lookup.count; ++row) {
        T* out = call.out<T>() + lookup.offset(row / lookup.count, call.in<int64_t>(1)[row % lookup.count]);
        const T* in = call.in<T>(0) + (row * lookup.inner);
        generate(out, lookup.inner, [=](int64_t i) { return static_cast<T>(out[i] + in[i]); });
      }
    });
  }};
}

Kernel scatter_add(const KernelRequest& request, Machine machine) {
  const Lookup lookup(request, request.outputs[0].shape);
  const DType dtype = request.outputs[0].dtype;
  if (dtype == DType::f32) return add_rows<float>(lookup, machine);
  return dtype == DType::i64 ? add_rows<uint64_t>(lookup, machine) : add_rows<uint8_t>(lookup, machine);
}

Kernel arg_sort(const KernelRequest& request, Machine machine) {
  const int64_t width = request.inputs[0].shape.back();
  const int64_t rows = width == 0 ? 0 : request.inputs[0].elements() / width;
  const bool descending = request.attributes.flag("descending");
  return with_storage_type(request.inputs[0].dtype, [&]<typename T>(T) -> Kernel {
    return {[=](const KernelCall& call) {
      machine.pool->for_each(rows, [&](int64_t row, int /*thread*/) {
        sort_indices(call.in<T>(0) + (row * width), width, descending, call.out<int64_t>() + (row * width));
      });
    }};
  });
}

}  // namespace

KernelTable indexing_kernels() {
  return {{"Gather", gather}, {"ScatterAdd", scatter_add}, {"ArgSort", arg_sort}};
}

}  // namespace baton::cpu
