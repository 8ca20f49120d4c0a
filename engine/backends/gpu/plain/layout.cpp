// Kernels that copy elements to other places, by strides or by indices.
#include "baton/engine/backends/gpu/plain/kernels.h"
#include "baton/engine/primitives/sorting.h"

namespace baton::gpu::BATON_TARGET {
namespace {

template <typename T>
void fill_zeros(Queue& queue, T* values, int64_t count) {
  for_each(queue, count, [=] BATON_DEVICE(int64_t i) { values[i] = 0; });
}

template <typename T>
Kernel read_view(Request request, Machine machine) {
  const int64_t count = request.outputs[0].elements();
  const Places places(request.outputs[0].shape, strided_view(request));
  return {[=](Call call) {
    const T* x = in<T>(call, 0);
    T* y = out<T>(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) { y[i] = x[places(i)]; });
  }};
}

template <typename T>
Kernel write_view(Request request, Machine machine) {
  const int64_t count = request.inputs[0].elements();
  const int64_t whole = request.outputs[0].elements();
  const Places places(request.inputs[0].shape, strided_view(request));
  return {[=](Call call) {
    const T* x = in<T>(call, 0);
    T* y = out<T>(call);
    fill_zeros(*machine.queue, y, whole);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) { y[places(i)] = x[i]; });
  }};
}

template <typename T>
Kernel joined(Request request, Machine machine) {
  const int64_t axis = request.attributes.integer("axis");
  const std::vector<TensorType> inputs = request.inputs;
  const Ints strides = strides_of(request.outputs[0].shape);
  return {[=](Call call) {
    T* y = out<T>(call);
    int64_t offset = 0;
    for (size_t part = 0; part < inputs.size(); ++part) {
      const T* x = in<T>(call, part);
      const Places places(inputs[part].shape, {strides, offset});
      for_each(*machine.queue, inputs[part].elements(), [=] BATON_DEVICE(int64_t i) { y[places(i)] = x[i]; });
      offset += inputs[part].shape[axis] * strides[axis];
    }
  }};
}

template <typename T>
Kernel gathered(Request request, Machine machine) {
  const int64_t axis = request.attributes.integer("axis");
  const Middle table = middle_of(request.inputs[0].shape, axis, axis + 1);
  const int64_t count = request.inputs[1].elements();
  Fault* fault = fault_of(machine);
  return {[=](Call call) {
    const T* x = in<T>(call, 0);
    const int64_t* indices = in<int64_t>(call, 1);
    T* y = out<T>(call);
    for_each(*machine.queue, table.outer * count * table.inner, [=] BATON_DEVICE(int64_t i) {
      const Parts column(i, table.inner);
      const Parts item(column.whole, count);
      const int64_t row = row_of(fault, indices[item.rest], table.length);
      y[i] = row < 0 ? T{0} : x[(((item.whole * table.length) + row) * table.inner) + column.rest];
    });
  }};
}

// Indices may repeat. So a team owns some rows of a band of columns, and takes their indices in order.
template <typename T>
Kernel scattered(Request request, Machine machine) {
  constexpr int64_t kTeams = 1 << 12;
  constexpr int64_t kBand = 4 * Team::kLanes;
  const int64_t axis = request.attributes.integer("axis");
  const Middle table = middle_of(request.outputs[0].shape, axis, axis + 1);
  const int64_t count = request.inputs[1].elements();
  const int64_t columns = table.outer * table.inner;
  const int64_t bands = ceil_div(columns, kBand);
  const int64_t owned = std::max<int64_t>(1, ceil_div(table.length * bands, kTeams));
  const int64_t owners = std::max<int64_t>(1, ceil_div(table.length, owned));
  const bool shares = machine.shares_searches;
  Fault* fault = fault_of(machine);
  return {[=](Call call) {
    const T* x = in<T>(call, 0);
    const int64_t* indices = in<int64_t>(call, 1);
    T* y = out<T>(call);
    fill_zeros(*machine.queue, y, columns * table.length);
    for_teams(*machine.queue, bands * owners, [=] BATON_DEVICE(int64_t team) {
      const Parts owner(team, bands);
      const int64_t first = owner.rest * kBand;
      const auto row_at = [&](int64_t i) { return row_of(fault, indices[i], table.length); };
      const auto is_own = [&](int64_t i) {
        const int64_t row = row_at(i);
        return row >= owner.whole * owned && row < (owner.whole + 1) * owned;
      };
      Team().each_that(count, shares, is_own, [&](int64_t i) {
        const int64_t row = row_at(i);
        Team().each(columns - first < kBand ? columns - first : kBand, [&](int64_t place) {
          const Parts column(first + place, table.inner);
          y[(((column.whole * table.length) + row) * table.inner) + column.rest] +=
              x[(((column.whole * count) + i) * table.inner) + column.rest];
        });
      });
    });
  }};
}

template <typename T>
Kernel sorted(Request request, Machine machine) {
  const int64_t width = request.inputs[0].shape.back();
  const int64_t rows = width == 0 ? 0 : request.inputs[0].elements() / width;
  const bool descending = request.attributes.flag("descending");
  return {[=](Call call) {
    const T* x = in<T>(call, 0);
    auto* order = out<int64_t>(call);
    for_each(*machine.queue, rows, [=] BATON_DEVICE(int64_t row) {
      sort_indices(x + (row * width), width, descending, order + (row * width));
    });
  }};
}

Kernel by_type(Request request, Machine machine) {
  return with_storage_type(request.inputs[0].dtype, [&]<typename T>(T) {
    using Wrapping = std::conditional_t<std::is_same_v<T, int64_t>, uint64_t, T>;
    if (request.primitive == "Unslice") return write_view<T>(request, machine);
    if (request.primitive == "Concat") return joined<T>(request, machine);
    if (request.primitive == "Gather") return gathered<T>(request, machine);
    if (request.primitive == "ScatterAdd") return scattered<Wrapping>(request, machine);
    return request.primitive == "ArgSort" ? sorted<T>(request, machine) : read_view<T>(request, machine);
  });
}

Kernel cache_written(Request request, Machine machine) {
  const int64_t length = request.inputs[0].shape[0];
  const int64_t width = request.inputs[0].elements() / length;
  Fault* fault = fault_of(machine);
  return {[=, count = request.inputs[1].elements()](Call call) {
    auto* cache = at(call.inputs[0]);
    const float* values = in<float>(call, 1);
    const int64_t* positions = in<int64_t>(call, 2);
    int64_t* same_positions = out<int64_t>(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) {
      const Parts column(i, width);
      const int64_t row = row_of(fault, positions[column.whole], length);
      if (row >= 0) cache[(row * width) + column.rest] = values[i];
      if (column.rest == 0) same_positions[column.whole] = positions[column.whole];
    });
  }};
}

}  // namespace

KernelTable layout_kernels() {
  KernelTable table = {{"WriteCache", cache_written}};
  for (const char* name : {"Reshape", "StopGradient", "Transpose", "Expand", "Slice", "Unslice", "Concat",
                           "Gather", "ScatterAdd", "ArgSort"})
    table[name] = by_type;
  return table;
}

}  // namespace baton::gpu::BATON_TARGET
