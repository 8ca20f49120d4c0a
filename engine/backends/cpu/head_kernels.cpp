// The kernels of primitives/head.cpp. Their softmax is rescaled whenever a row meets a higher logit.
#include <cmath>

#include "baton/engine/backends/cpu/head_pass.h"
#include "baton/engine/backends/cpu/weight_reader.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

/// HeadLoss or, unless it `Trains`, HeadScores.
template <bool Trains>
class CrossEntropyHead {
  struct Row {
    int64_t label = 0;
    int64_t answer = 0;
    float highest = -INFINITY;
    float own_logit = 0;
    /// The sum of exp(logit - highest) over the classes other than its label.
    float others = 0;
  };

  Machine machine_;
  int64_t rows_;
  /// How many of a row's highest logits are kept.
  int64_t listed_;

 public:
  CrossEntropyHead(const KernelRequest& request, Machine machine)
      : machine_(machine),
        rows_(request.inputs[0].shape[0]),
        listed_(Trains
                    ? 0
                    : std::clamp<int64_t>(request.attributes.integer("top"), 0, request.inputs[1].shape[0]) +
                          1),
        pass(request, machine, Trains ? HeadPass::Then::times_weights : HeadPass::Then::nothing,
             sizeof(Row) + float_bytes(listed_)) {}

  void run(const KernelCall& call) const {
    const HeadPass::Rows rows = pass.gather(call);
    auto* states = reinterpret_cast<Row*>(rows.states);
    // For each row: its highest logits, falling.
    auto* lists = reinterpret_cast<float*>(states + rows.count);
    for (int64_t row = 0; row < rows.count; ++row)
      states[row] = {.label = call.in<int64_t>(2)[rows.places[row]]};
    std::fill_n(lists, rows.count * listed_, -INFINITY);
    pass.run(call, rows, [&](int64_t row, Range chunk, float* logits) {
      return to_shares(states[row], chunk, logits, lists + (row * listed_));
    });
    vectorized([&] { write_results(call, rows, states, lists); });
  }

  HeadPass pass;

 private:
  // The label's own share is left out. Once it is near 1, the gradient is the little that the others have,
  // which the rounding of a product in bytes would drown.
  float to_shares(Row& row, Range chunk, float* logits, float* list) const {
    const float highest = highest_logit(logits, chunk.size);
    if (listed_ > 0 && highest > list[listed_ - 1]) {
      if (highest > row.highest)
        row.answer = chunk.first + (std::find(logits, logits + chunk.size, highest) - logits);
      for (const float logit : std::span(logits, chunk.size)) {
        if (!(logit > list[listed_ - 1])) continue;
        float* place = std::upper_bound(list, list + listed_, logit, std::greater{});
        std::copy_backward(place, list + listed_ - 1, list + listed_);
        *place = logit;
      }
    }
    const float new_highest = std::max(row.highest, highest);
    const float shrinking = formula::share(row.highest - new_highest);
    row.highest = new_highest;
    const int64_t own = row.label - chunk.first;
    if (own >= 0 && own < chunk.size) row.own_logit = std::exchange(logits[own], -INFINITY);
    generate(logits, chunk.size, [=](int64_t i) { return formula::share(logits[i] - new_highest); });
    row.others = (row.others * shrinking) + sum_lanes(chunk.size, [=](int64_t i) { return logits[i]; });
    return shrinking;
  }

  void write_results(const KernelCall& call, const HeadPass::Rows& rows, const Row* states,
                     const float* lists) const {
    const int64_t width = pass.width();
    std::fill_n(call.out(0), rows_, 0.0F);
    std::fill_n(call.out(2), rows_, 0.0F);
    std::fill_n(call.outputs[1], Trains ? float_bytes(rows_ * width) : rows_ * sizeof(int64_t), std::byte{});
    for (int64_t index = 0; index < rows.count; ++index) {
      const Row& row = states[index];
      const int64_t place = rows.places[index];
      const float sum = row.others + formula::share(row.own_logit - row.highest);
      const float log_sum = formula::rounded<elementary::log>(sum);
      call.out(0)[place] = log_sum - (row.own_logit - row.highest);
      if (!Trains) {
        call.out<int64_t>(1)[place] = row.answer;
        call.out(2)[place] = lists[((index + 1) * listed_) - 1] < row.own_logit ? 1 : 0;
        continue;
      }
      call.out(2)[place] = log_sum + row.highest;
      float* slope = call.out(1) + (place * width);
      read_widened(*machine_.narrow, {call, 1}, row.label * width, width, slope);
      generate(slope, width, [=, total = rows.totals + (index * width), others = row.others](int64_t i) {
        return (total[i] - (others * slope[i])) / sum;
      });
    }
  }
};

struct CrossEntropyWeightGradient {
  CrossEntropyWeightGradient(const KernelRequest& request, Machine machine)
      : pass(request, machine, HeadPass::Then::times_hidden, 0) {}

  void run(const KernelCall& call) const {
    const HeadPass::Rows rows = pass.gather(call);
    pass.run(call, rows, [&](int64_t row, Range chunk, float* logits) {
      const int64_t place = rows.places[row];
      const float gradient = call.in(4)[place];
      generate(logits, chunk.size, [=, log_sum = call.in(3)[place]](int64_t i) {
        return formula::share(logits[i] - log_sum) * gradient;
      });
      const int64_t own = call.in<int64_t>(2)[place] - chunk.first;
      if (own >= 0 && own < chunk.size) logits[own] -= gradient;
      return 1.0F;
    });
  }

  HeadPass pass;
};

}  // namespace

KernelTable head_kernels() {
  return {{"HeadLoss", head_kernel<CrossEntropyHead<true>>},
          {"HeadScores", head_kernel<CrossEntropyHead<false>>},
          {"HeadWeightGrad", head_kernel<CrossEntropyWeightGradient>}};
}

}  // namespace baton::cpu
