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
    if (index < -length || index >= length) refuse(index, length);
    return ((item * length) + (index < 0 ? index + length : index)) * inner;
  }

  /// Calls `visit(row, offset)` for these rows of the looked-up tensor, with their starts in the indexed one.
  template <typename Visit>
  void for_rows(const int64_t* indices, int64_t begin, int64_t end, const Visit& visit) const {
    // A copy that no store can alias.
    const Lookup own = *this;
    for (int64_t row = begin; row < end;) {
      const int64_t item = row / own.count;
      for (const int64_t last = std::min(end, (item + 1) * own.count); row < last; ++row)
        visit(row, own.offset(item, indices[row - (item * own.count)]));
    }
  }

  [[noreturn, gnu::noinline]] static void refuse(int64_t index, int64_t length) {
    throw error(Code::data, "index {} is outside a table of {} entries", index, length);
  }

  int64_t count;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

template <typename T>
void copy_rows(const Lookup& lookup, const KernelCall& call, Machine machine, int64_t begin, int64_t end) {
  const auto for_rows = [&](const auto& copy) { lookup.for_rows(call.in<int64_t>(1), begin, end, copy); };
  const int64_t inner = lookup.inner;
  const T* in = call.in<T>(0);
  T* out = call.out<T>();
  if (call.streamed.tensor != nullptr) {
    for_rows([&](int64_t row, int64_t from) {
      read_widened(*machine.narrow, {call, 0}, from, inner, call.out() + (row * inner));
    });
  } else if (inner == 1) {
    for_rows([=](int64_t row, int64_t from) { out[row] = in[from]; });
  } else {
    for_rows([=](int64_t row, int64_t from) { std::copy_n(in + from, inner, out + (row * inner)); });
  }
}

Kernel gather(const KernelRequest& request, Machine machine) {
  const Lookup lookup(request, request.inputs[0].shape);
  const auto copy = with_storage_type(request.inputs[0].dtype, []<typename T>(T) { return &copy_rows<T>; });
  const auto run = [=](const KernelCall& call) {
    for_ranges(*machine.pool, lookup.outer * lookup.count, lookup.inner,
               [&](int64_t begin, int64_t end) { copy(lookup, call, machine, begin, end); });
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
