// The LSTM and the GRU as PyTorch has them, with each cell's arithmetic in one pass. Other cells run as loops
// of plain kernels. operators/recurrence.cpp describes the inputs and outputs.
//
// The weights are packed once for all steps. Sequences do not depend on each other, so each thread takes some
// of them through all steps, and never waits for another.
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/primitives/formulas.h"
#include "baton/engine/runtime/loop_kernel.h"

namespace baton::cpu {
namespace {

// Each cell takes one sequence at one step. In back(), `carried` is the gradient of the next state, and
// becomes that of the state before, but for what passes through the product.

/// The sums are those of the input, output and forget gates, and of the candidate.
struct LstmCell {
  static constexpr int64_t kStateParts = 2;

  static void step(int64_t units, const float* sums, const float* state, float* next) {
    BATON_SIMD
    for (int64_t i = 0; i < units; ++i) {
      const float cell = (formula::sigmoid(sums[(2 * units) + i]) * state[units + i]) +
                         (formula::sigmoid(sums[i]) * formula::tanh(sums[(3 * units) + i]));
      next[i] = formula::sigmoid(sums[units + i]) * formula::tanh(cell);
      next[units + i] = cell;
    }
  }

  static void back(int64_t units, const float* sums, const float* state, float* carried, float* of_sums) {
    BATON_SIMD
    for (int64_t i = 0; i < units; ++i) {
      const float input = formula::sigmoid(sums[i]);
      const float output = formula::sigmoid(sums[units + i]);
      const float forget = formula::sigmoid(sums[(2 * units) + i]);
      const float candidate = formula::tanh(sums[(3 * units) + i]);
      const float shown = formula::tanh((forget * state[units + i]) + (input * candidate));
      const float of_cell = carried[units + i] + formula::tanh_gradient(carried[i] * output, shown);
      of_sums[i] = flushed(formula::sigmoid_gradient(of_cell * candidate, input));
      of_sums[units + i] = flushed(formula::sigmoid_gradient(carried[i] * shown, output));
      of_sums[(2 * units) + i] = flushed(formula::sigmoid_gradient(of_cell * state[units + i], forget));
      of_sums[(3 * units) + i] = flushed(formula::tanh_gradient(of_cell * input, candidate));
      carried[i] = 0;
      carried[units + i] = flushed(of_cell * forget);
    }
  }
};

/// The sums are those of the update and reset gates, and the candidate's from the state and from the input.
struct GruCell {
  static constexpr int64_t kStateParts = 1;

  static float candidate_of(int64_t units, const float* sums, int64_t i, float reset) {
    return formula::tanh((reset * sums[(2 * units) + i]) + sums[(3 * units) + i]);
  }

  static void step(int64_t units, const float* sums, const float* state, float* next) {
    generate(next, units, [=](int64_t i) {
      const float candidate = candidate_of(units, sums, i, formula::sigmoid(sums[units + i]));
      return candidate + (formula::sigmoid(sums[i]) * (state[i] - candidate));
    });
  }

  static void back(int64_t units, const float* sums, const float* state, float* carried, float* of_sums) {
    BATON_SIMD
    for (int64_t i = 0; i < units; ++i) {
      const float update = formula::sigmoid(sums[i]);
      const float reset = formula::sigmoid(sums[units + i]);
      const float candidate = candidate_of(units, sums, i, reset);
      const float of_candidate = formula::tanh_gradient(carried[i] * (1 - update), candidate);
      of_sums[i] = flushed(formula::sigmoid_gradient(carried[i] * (state[i] - candidate), update));
      of_sums[units + i] = flushed(formula::sigmoid_gradient(of_candidate * sums[(2 * units) + i], reset));
      of_sums[(2 * units) + i] = flushed(of_candidate * reset);
      of_sums[(3 * units) + i] = flushed(of_candidate);
      carried[i] = flushed(carried[i] * update);
    }
  }
};

template <typename Cell>
class FusedRecurrence {
 public:
  /// `weights` is the place of the recurrent weights among the inputs.
  FusedRecurrence(const KernelRequest& request, size_t weights, Machine machine)
      : steps_(request.inputs[0].shape[0]),
        batch_(request.inputs[0].shape[1]),
        gates_(request.inputs[weights].shape[0]),
        units_(request.inputs[weights].shape[1]),
        is_forward_(request.primitive == "Recurrence"),
        takes_last_first_(request.attributes.flag("reverse") == is_forward_),
        has_lengths_(request.inputs.size() > weights + 1),
        tile_rows_(ceil_div(batch_, machine.pool->threads())),
        weights_(*machine.multiplier, is_forward_ ? units_ : gates_, is_forward_ ? gates_ : units_),
        pool_(machine.pool) {}

  size_t scratch_bytes() const { return float_bytes(packed_floats() + (pool_->threads() * thread_floats())); }

  int64_t packed_floats() const { return round_up(gates_, 32) * round_up(units_, 32); }
  void pack(const KernelCall& call, float* packed) const {
    weights_.pack({call.in(is_forward_ ? 2 : 4), units_, is_forward_}, packed);
  }

  void run(const KernelCall& call) const {
    if (call.packed_weights == nullptr) pack(call, call.scratch_floats());
    const Range all{0, batch_};
    pool_->for_each(all.parts(tile_rows_), [&](int64_t tile, int thread) {
      const Range rows = all.part(tile, tile_rows_);
      // The last output holds the state, or its gradient, from step to step.
      float* carried = call.out(call.outputs.size() - 1) + (rows.first * state_size());
      std::copy_n(call.in(1) + (rows.first * state_size()), rows.size * state_size(), carried);
      float* scratch = call.scratch_floats() + packed_floats() + (thread * thread_floats());
      for (int64_t turn = 0; turn < steps_; ++turn) {
        const Range places{((takes_last_first_ ? steps_ - 1 - turn : turn) * batch_) + rows.first, rows.size};
        if (is_forward_) {
          step(call, places, carried, scratch);
        } else {
          step_back(call, places, carried, scratch);
        }
        if (thread == 0 && call.still_working != nullptr) (*call.still_working)();
      }
    });
  }

 private:
  int64_t state_size() const { return Cell::kStateParts * units_; }
  static const float* packed(const KernelCall& call) {
    return call.packed_weights == nullptr ? call.scratch_floats() : call.packed_weights;
  }
  int64_t thread_floats() const { return PanelProduct::kScratchFloats + padded_floats(tile_rows_ * gates_); }
  Region sums_at(const float* all, int64_t place, int64_t count) const {
    return {all + (place * 4 * units_), count, 4 * units_, 4 * units_};
  }
  bool is_live(const KernelCall& call, int64_t place) const {
    return !has_lengths_ || call.in<uint8_t>(call.inputs.size() - 1)[place] != 0;
  }

  /// `places` count over the steps and the batch.
  void step(const KernelCall& call, Range places, float* states, float* scratch) const {
    float* products = scratch + PanelProduct::kScratchFloats;
    weights_.multiply(
        {states, state_size()}, places.size, packed(call), {0, gates_},
        {.data = products, .stride = gates_, .needed_next = sums_at(call.in(0), places.first, places.size)},
        scratch);
    vectorized([&, units = units_, gates = gates_, size = state_size()] {
      for (int64_t row = 0; row < places.size; ++row) {
        const int64_t place = places.first + row;
        const float* given = call.in(0) + (place * 4 * units);
        float* sums = call.out(1) + (place * 4 * units);
        float* state = states + (row * size);
        float* next = call.out(0) + (place * size);
        generate(sums, gates,
                 [=, product = products + (row * gates)](int64_t i) { return given[i] + product[i]; });
        std::copy(given + gates, given + (4 * units), sums + gates);
        if (is_live(call, place)) {
          Cell::step(units, sums, state, next);
          std::copy_n(next, size, state);
        } else {
          std::copy_n(state, size, next);
        }
      }
    });
  }

  void step_back(const KernelCall& call, Range places, float* carried, float* scratch) const {
    float* of_sums = call.out(0) + (places.first * 4 * units_);
    vectorized([&, units = units_, size = state_size()] {
      for (int64_t row = 0; row < places.size; ++row) {
        const int64_t place = places.first + row;
        add_to(carried + (row * size), size,
               [given = call.in(0) + (place * size)](int64_t i) { return given[i]; });
        if (is_live(call, place)) {
          Cell::back(units, call.in(2) + (place * 4 * units), call.in(3) + (place * size),
                     carried + (row * size), of_sums + (row * 4 * units));
        } else {
          std::fill_n(of_sums + (row * 4 * units), 4 * units, 0.0F);
        }
      }
    });
    float* products = scratch + PanelProduct::kScratchFloats;
    const int64_t next = places.first + (takes_last_first_ ? -batch_ : batch_);
    const bool has_next = next >= 0 && next < steps_ * batch_;
    weights_.multiply({of_sums, 4 * units_}, places.size, packed(call), {0, units_},
                      {.data = products,
                       .stride = units_,
                       .needed_next = has_next ? sums_at(call.in(2), next, places.size) : Region{}},
                      scratch);
    vectorized([=, units = units_, size = state_size()] {
      for (int64_t row = 0; row < places.size; ++row)
        add_to(carried + (row * size), units, [=](int64_t i) { return products[(row * units) + i]; });
    });
  }

  int64_t steps_, batch_, gates_, units_;
  bool is_forward_, takes_last_first_, has_lengths_;
  int64_t tile_rows_;
  PackedMatrix weights_;
  ThreadPool* pool_;
};

template <typename Cell>
Kernel fused_recurrence(const KernelRequest& request, size_t weights, Machine machine) {
  const FusedRecurrence<Cell> recurrence(request, weights, machine);
  return {
      .run = [recurrence](const KernelCall& call) { recurrence.run(call); },
      .scratch_bytes = recurrence.scratch_bytes(),
      .pack_weights = [recurrence](const KernelCall& call, float* packed) { recurrence.pack(call, packed); },
      .packed_bytes = float_bytes(recurrence.packed_floats()),
      .packed_input = weights};
}

Kernel recurrence(const KernelRequest& request, Machine machine) {
  const Attributes& attributes = request.attributes;
  const size_t weights = request.primitive == "Recurrence" ? 2 : 4;
  const bool has_extra =
      request.inputs.size() > weights + 1 && request.inputs[weights + 1].dtype == DType::f32;
  const bool is_usual = !has_extra && request.inputs[weights].elements() > 0 &&
                        attributes.real("clip", 0) == 0 && attributes.text("activation_0", "") == "Sigmoid" &&
                        attributes.text("activation_1", "") == "Tanh";
  const std::string cell = attributes.text("cell", "");
  if (is_usual && cell == "LSTM" && attributes.text("activation_2", "") == "Tanh" &&
      !attributes.flag("input_forget"))
    return fused_recurrence<LstmCell>(request, weights, machine);
  if (is_usual && cell == "GRU" && attributes.flag("linear_before_reset"))
    return fused_recurrence<GruCell>(request, weights, machine);
  return prepare_loop(*machine.backend, request);
}

}  // namespace

KernelTable recurrent_kernels() { return {{"Recurrence", recurrence}, {"RecurrenceGrad", recurrence}}; }

}  // namespace baton::cpu
