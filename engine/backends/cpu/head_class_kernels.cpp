// The kernels of primitives/head_classes.cpp.
#include <cmath>

#include "baton/engine/backends/cpu/head_pass.h"
#include "baton/engine/backends/cpu/weight_reader.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

/// The sum of the exponentials of the logits that are not listed, as `sum` * exp(`highest`).
struct RestOfRow {
  /// Turns a chunk's logits into shares, and adds those. Returns what the earlier shares are multiplied by.
  float add(float* logits, int64_t count) {
    const float new_highest = std::max(highest, highest_logit(logits, count));
    const float shrinking = formula::share(highest - new_highest);
    highest = new_highest;
    generate(logits, count, [=](int64_t i) { return formula::share(logits[i] - new_highest); });
    sum = (sum * shrinking) + sum_lanes(count, [=](int64_t i) { return logits[i]; });
    return shrinking;
  }

  float logarithm() const {
    return sum == 0 ? formula::kNoLogit : formula::rounded<elementary::log>(sum) + highest;
  }

  float highest = formula::kNoLogit;
  float sum = 0;
};

/// One row of the input that lists classes. Throws if one is no class.
std::span<const int64_t> listed_classes(const KernelCall& call, int64_t place, int64_t top, int64_t classes) {
  const std::span listed(call.in<int64_t>(3) + (place * top), static_cast<size_t>(top));
  for (const int64_t id : listed) {
    if (id < 0 || id >= classes) throw error(Code::data, "class {} is outside the {} classes", id, classes);
  }
  return listed;
}

void check_listed_classes(const KernelCall& call, const HeadPass::Rows& rows, int64_t top, int64_t classes) {
  for (int64_t row = 0; row < rows.count; ++row) listed_classes(call, rows.places[row], top, classes);
}

struct TopHead {
  TopHead(const KernelRequest& request, Machine machine)
      : all_rows(request.inputs[0].shape[0]),
        top(request.attributes.integer("top")),
        pass(request, machine, HeadPass::Then::nothing, sizeof(RestOfRow)) {}

  void run(const KernelCall& call) const {
    const HeadPass::Rows rows = pass.gather(call);
    auto* rests = reinterpret_cast<RestOfRow*>(rows.states);
    std::fill_n(rests, rows.count, RestOfRow{});
    std::fill_n(call.out(0), all_rows * (top + 1), 0.0F);
    std::fill_n(call.out<int64_t>(1), all_rows * top, 0);
    const auto list_of = [&](int64_t row) { return call.out(0) + (rows.places[row] * (top + 1)); };
    for (int64_t row = 0; row < rows.count; ++row) std::fill_n(list_of(row), top, -INFINITY);
    pass.run(call, rows, [&](int64_t row, Range chunk, float* logits) {
      take_highest(chunk, logits, list_of(row), call.out<int64_t>(1) + (rows.places[row] * top));
      return rests[row].add(logits, chunk.size);
    });
    for (int64_t row = 0; row < rows.count; ++row) list_of(row)[top] = rests[row].logarithm();
  }

  /// A logit that enters the list changes places with the one that it pushes out, which so joins the rest.
  void take_highest(Range chunk, float* logits, float* list, int64_t* classes) const {
    if (!(highest_logit(logits, chunk.size) > list[top - 1])) return;
    for (int64_t at = 0; at < chunk.size; ++at) {
      if (!(logits[at] > list[top - 1])) continue;
      const float logit = std::exchange(logits[at], list[top - 1]);
      const int64_t rank = std::upper_bound(list, list + top, logit, std::greater{}) - list;
      std::copy_backward(list + rank, list + top - 1, list + top);
      std::copy_backward(classes + rank, classes + top - 1, classes + top);
      list[rank] = logit;
      classes[rank] = chunk.first + at;
    }
  }

  int64_t all_rows, top;
  HeadPass pass;
};

struct ClassesHead {
  struct Row {
    RestOfRow rest;
    float highest = -INFINITY;
  };

  ClassesHead(const KernelRequest& request, Machine machine)
      : all_rows(request.inputs[0].shape[0]),
        top(request.inputs[3].shape[1]),
        trains(request.attributes.flag("trains")),
        pass(request, machine, trains ? HeadPass::Then::times_weights : HeadPass::Then::nothing,
             sizeof(Row)) {}

  void run(const KernelCall& call) const {
    const HeadPass::Rows rows = pass.gather(call);
    check_listed_classes(call, rows, top, pass.classes());
    const int64_t width = pass.width();
    auto* states = reinterpret_cast<Row*>(rows.states);
    std::fill_n(states, rows.count, Row{});
    std::fill_n(call.out(0), all_rows * (top + 1), 0.0F);
    std::fill_n(call.out<int64_t>(1), all_rows, 0);
    if (trains) std::fill_n(call.out(2), all_rows * width, 0.0F);
    pass.run(call, rows, [&](int64_t row, Range chunk, float* logits) {
      return take_chunk(call, rows.places[row], states[row], chunk, logits);
    });
    for (int64_t row = 0; row < rows.count; ++row) {
      const RestOfRow& rest = states[row].rest;
      call.out(0)[(rows.places[row] * (top + 1)) + top] = rest.logarithm();
      if (trains && rest.sum != 0)
        generate(call.out(2) + (rows.places[row] * width), width,
                 [total = rows.totals + (row * width), sum = rest.sum](int64_t i) { return total[i] / sum; });
    }
  }

  float take_chunk(const KernelCall& call, int64_t place, Row& row, Range chunk, float* logits) const {
    if (const float highest = highest_logit(logits, chunk.size); highest > row.highest) {
      row.highest = highest;
      call.out<int64_t>(1)[place] = chunk.first + (std::find(logits, logits + chunk.size, highest) - logits);
    }
    const int64_t* listed = call.in<int64_t>(3) + (place * top);
    const auto is_here = [&](int64_t id) { return id >= chunk.first && id < chunk.first + chunk.size; };
    for (int64_t rank = 0; rank < top; ++rank) {
      if (is_here(listed[rank])) call.out(0)[(place * (top + 1)) + rank] = logits[listed[rank] - chunk.first];
    }
    // Only now, since a class may be listed twice.
    for (const int64_t id : std::span(listed, top)) {
      if (is_here(id)) logits[id - chunk.first] = -INFINITY;
    }
    return row.rest.add(logits, chunk.size);
  }

  int64_t all_rows, top;
  bool trains;
  HeadPass pass;
};

Kernel head_classes_gradient(const KernelRequest& request, Machine machine) {
  const int64_t rows = request.outputs[0].shape[0];
  const int64_t width = request.outputs[0].shape[1];
  const int64_t top = request.inputs[3].shape[1];
  const auto run = [=, classes = request.attributes.integer("classes"),
                    ignored = request.attributes.integer("ignore")](const KernelCall& call) {
    auto* weights = reinterpret_cast<float*>(call.scratch);
    std::fill_n(call.out(), rows * width, 0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      if (call.in<int64_t>(2)[row] == ignored) continue;
      const float* gradients = call.in(0) + (row * (top + 1));
      float* out = call.out() + (row * width);
      generate(out, width,
               [=, slope = call.in(4) + (row * width)](int64_t i) { return slope[i] * gradients[top]; });
      for (const int64_t id : listed_classes(call, row, top, classes)) {
        read_widened(*machine.narrow, {call, 1}, id * width, width, weights);
        generate(out, width,
                 [=, factor = *gradients++](int64_t i) { return out[i] + (weights[i] * factor); });
      }
    }
  };
  return {.run = run, .scratch_bytes = float_bytes(width), .streamed_input = 1};
}

struct ClassesWeightGradient {
  ClassesWeightGradient(const KernelRequest& request, Machine machine)
      : top(request.inputs[3].shape[1]), pass(request, machine, HeadPass::Then::times_hidden, 0) {}

  void run(const KernelCall& call) const {
    const HeadPass::Rows rows = pass.gather(call);
    pass.run(call, rows, [&](int64_t row, Range chunk, float* logits) {
      const int64_t* listed = call.in<int64_t>(3) + (rows.places[row] * top);
      const float* gradients = call.in(5) + (rows.places[row] * (top + 1));
      const float rest = call.in(4)[(rows.places[row] * (top + 1)) + top];
      const auto is_here = [&](int64_t id) { return id >= chunk.first && id < chunk.first + chunk.size; };
      for (const int64_t id : std::span(listed, top)) {
        if (is_here(id)) logits[id - chunk.first] = -INFINITY;
      }
      generate(logits, chunk.size,
               [=, factor = gradients[top]](int64_t i) { return formula::share(logits[i] - rest) * factor; });
      for (int64_t rank = 0; rank < top; ++rank) {
        if (is_here(listed[rank])) logits[listed[rank] - chunk.first] += gradients[rank];
      }
      return 1.0F;
    });
  }

  int64_t top;
  HeadPass pass;
};

}  // namespace

KernelTable head_class_kernels() {
  return {{"HeadTop", head_kernel<TopHead>},
          {"HeadClasses", head_kernel<ClassesHead>},
          {"HeadClassesGrad", head_classes_gradient},
          {"HeadClassesWeightGrad", head_kernel<ClassesWeightGradient>}};
}

}  // namespace baton::cpu
