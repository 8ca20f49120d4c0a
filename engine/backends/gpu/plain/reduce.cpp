// Reductions of the middle axis, and the kernels for boxes, in which one thread takes a whole picture.
#include "baton/engine/backends/gpu/plain/folding.h"
#include "baton/engine/primitives/box_matching.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::gpu::BATON_TARGET {
namespace {

struct Times {
  template <typename T>
  BATON_DEVICE T operator()(T a, T b) const {
    return a * b;
  }
};

template <bool Highest>
struct Extreme {
  template <typename T>
  BATON_DEVICE T operator()(T a, T b) const {
    return Highest ? formula::max(a, b) : formula::min(a, b);
  }
};

template <typename T, typename Combine>
Kernel folded(Request request, Machine machine, T identity, Combine combine) {
  const Folding folding(reduced_axes(request));
  const auto run = [=](Call call) {
    const T* x = in<T>(call, 0);
    T* y = out<T>(call);
    folding.run(
        *machine.queue, at<T>(call.scratch), identity,
        [=] BATON_DEVICE(int64_t result, int64_t position) { return x[folding.index_of(result, position)]; },
        combine, [=] BATON_DEVICE(int64_t result, T total) { y[result] = total; });
  };
  return {run, folding.scratch_bytes<T>()};
}

template <typename Combine, int Identity>
Kernel folded_numbers(Request request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32) return folded<float>(request, machine, Identity, Combine{});
  return folded<uint64_t>(request, machine, Identity, Combine{});
}

template <bool Highest>
Kernel extreme(Request request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32)
    return folded<float>(request, machine, Highest ? -INFINITY : INFINITY, Extreme<Highest>{});
  return folded<int64_t>(request, machine, Highest ? INT64_MIN : INT64_MAX, Extreme<Highest>{});
}

template <typename T>
Kernel summed_up(Request request, Machine machine) {
  const Folding lines(reduced_axes(request));
  const bool reverse = request.attributes.flag("reverse");
  return {[=](Call call) {
    const T* x = in<T>(call, 0);
    T* y = out<T>(call);
    for_each(*machine.queue, lines.results, [=] BATON_DEVICE(int64_t line) {
      T total = 0;
      for (int64_t i = 0; i < lines.middle.length; ++i) {
        const int64_t index = lines.index_of(line, reverse ? lines.middle.length - 1 - i : i);
        y[index] = total += x[index];
      }
    });
  }};
}

Kernel running_total(Request request, Machine machine) {
  return request.inputs[0].dtype == DType::f32 ? summed_up<float>(request, machine)
                                               : summed_up<uint64_t>(request, machine);
}

template <typename T>
Kernel highest_of(Request request, Machine machine) {
  const Folding lines(reduced_axes(request));
  const bool last = request.attributes.flag("last");
  return {[=](Call call) {
    const T* x = in<T>(call, 0);
    auto* y = out<int64_t>(call);
    for_each(*machine.queue, lines.results, [=] BATON_DEVICE(int64_t line) {
      y[line] = formula::arg_max(x + lines.index_of(line, 0), lines.middle.length, lines.middle.inner, last);
    });
  }};
}

Kernel highest(Request request, Machine machine) {
  return with_storage_type(request.inputs[0].dtype,
                           [&]<typename T>(T) { return highest_of<T>(request, machine); });
}

Kernel box_targets(Request request, Machine machine) {
  const TargetMaker maker(request.inputs, request.attributes);
  const auto run = [=](Call call) {
    const TargetMaker::Buffers buffers{in(call, 0),  in(call, 1),  out<int64_t>(call, 0),
                                       out(call, 1), out(call, 2), at<Ranked>(call.scratch)};
    for_each(*machine.queue, maker.pictures, [=] BATON_DEVICE(int64_t picture) { maker(buffers, picture); });
  };
  return {run, maker.scratch_bytes()};
}

Kernel found_boxes(Request request, Machine machine) {
  const BoxFinder finder(request.inputs, request.attributes);
  const auto run = [=](Call call) {
    const float* x = in(call, 0);
    float* y = out(call);
    auto* scratch = at<Ranked>(call.scratch);
    for_each(*machine.queue, finder.pictures,
             [=] BATON_DEVICE(int64_t picture) { finder(x, y, scratch, picture); });
  };
  return {run, finder.scratch_bytes()};
}

}  // namespace

KernelTable reduce_kernels() {
  return {{"ReduceSum", folded_numbers<Plus, 0>},
          {"ReduceProd", folded_numbers<Times, 1>},
          {"ReduceMax", extreme<true>},
          {"ReduceMin", extreme<false>},
          {"CumSum", running_total},
          {"ArgMax", highest},
          {"MultiboxTarget", box_targets},
          {"MultiboxDetection", found_boxes}};
}

}  // namespace baton::gpu::BATON_TARGET
