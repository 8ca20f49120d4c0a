// Kernels that follow indices.
#include <algorithm>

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

  /// Calls `visit(row, offset)` for these rows of the looked-up tensor, with their starts in the indexed one.
  template <typename Visit>
  void for_rows(const int64_t* indices, int64_t begin, int64_t end, const Visit& visit) const {
    for (int64_t row = begin; row < end;) {
      const int64_t item = row / count;
      for (const int64_t last = std::min(end, (item + 1) * count); row < last; ++row)
        visit(row, offset(item, indices[row - (item * count)]));
    }
  }

  [[noreturn, gnu::noinline]] void refuse(int64_t index) const {
    throw error(Code::data, "index {} is outside a table of {} entries", index, length);
  }

  int64_t count;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

template <typename T>
Kernel copy_rows(const KernelRequest& request, Machine machine) {
  const Lookup lookup(request, request.inputs[0].shape);
  const auto run = [=](const KernelCall& call) {
    for_ranges(*machine.pool, lookup.outer * lookup.count, lookup.inner, [&](int64_t begin, int64_t end) {
      const auto copy = [=, &call, in = call.in<T>(0), out = call.out<T>(),
                         is_streamed = call.streamed.tensor != nullptr](int64_t row, int64_t from) {
        if (is_streamed) {
          read_widened(*machine.narrow, {call, 0}, from, lookup.inner, call.out() + (row * lookup.inner));
        } else if (lookup.inner == 1) {
          out[row] = in[from];
        } else {
          std::copy_n(in + from, lookup.inner, out + (row * lookup.inner));
        }
      };
      lookup.for_rows(call.in<int64_t>(1), begin, end, copy);
    });
  };
  // An embedding reads few of its rows. Short ones would each cost a call to the system.
  constexpr int64_t kLeastStreamedRow = 32;
  const bool streams = request.inputs[0].dtype == DType::f32 && lookup.inner >= kLeastStreamedRow;
  return {.run = run, .streamed_input = streams ? std::optional<size_t>(0) : std::nullopt};
}

Kernel gather(const KernelRequest& request, Machine machine) {
  return with_storage_type(request.inputs[0].dtype,
                           [&]<typename T>(T) { return copy_rows<T>(request, machine); });
}

// Indices may repeat, so one thread adds all rows of an item, in order.
template <typename T>
Kernel add_rows(const Lookup& lookup, Machine machine) {
  const int64_t item_elements = lookup.length * lookup.inner;
  return {[=](const KernelCall& call) {
    for_ranges(*machine.pool, lookup.outer, item_elements, [&](int64_t begin, int64_t end) {
      std::fill(call.out<T>() + (begin * item_elements), call.out<T>() + (end * item_elements), T{0});
      const auto add = [inner = lookup.inner, in = call.in<T>(0), out = call.out<T>()](int64_t row,
                                                                                       int64_t to) {
        const auto sum = [=](int64_t i) { return static_cast<T>(out[to + i] + in[(row * inner) + i]); };
        if (inner == 1) {
          out[to] = sum(0);
        } else {
          generate(out + to, inner, sum);
        }
      };
      lookup.for_rows(call.in<int64_t>(1), begin * lookup.count, end * lookup.count, add);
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
