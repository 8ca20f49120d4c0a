// The loop of a recurrent layer in one direction, and the loop of its gradient. They are primitives, but
// they live here because their bodies are made of operators and their gradients.
//
// Every cell has the same form. Its `sums` are what the inputs add to its gates, which one product gives for
// all steps, plus products of the state. The next state follows from the sums value by value. So the backward
// loop needs only the sums and the states, and the weights' gradients are again one product for all steps.
//
// Recurrence takes the inputs' share of the sums, [steps, batch, width], and the first state, [batch, units].
// An LSTM's state has its cell after its output. Then come the Operands. It gives all states, all sums, and
// the last state. Attributes: `cell` (LSTM, GRU or RNN), `reverse`, `activation_0` and so on, and ONNX's
// `clip`, `input_forget` and `linear_before_reset`.
#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/graph/loop.h"
#include "baton/engine/operators/operator.h"
#include "baton/engine/primitives/families.h"

namespace baton {
namespace {

struct Operands {
  /// For the first sums: [sums, units].
  Value recurrence;
  /// Optional: an LSTM's peepholes, or the weights for the candidate of a GRU that resets first.
  Value extra;
  /// Optional, and the only one that is boolean: whether each sample still goes on, [steps, batch, 1].
  Value live;
};

Operands operands_among(std::span<const Value> values) {
  Operands operands{.recurrence = values[0]};
  for (const Value& value : values.subspan(1))
    (value.dtype() == DType::boolean ? operands.live : operands.extra) = value;
  return operands;
}

/// Works on one step, or value by value on all steps at once.
class Cell {
 public:
  Cell(const Attributes& attributes, const Operands& operands)
      : attributes_(attributes),
        kind_(attributes.get<std::string>("cell")),
        operands_(operands),
        units_(operands.recurrence.dim(-1)) {}

  Value part(const Value& x, int64_t index) const { return ops::narrow(x, -1, index * units_, units_); }
  /// The sums to which `recurrence` adds.
  Value first_sums(const Value& sums) const { return ops::narrow(sums, -1, 0, operands_.recurrence.dim(0)); }
  bool resets_first() const { return kind_ == "GRU" && !attributes_.flag("linear_before_reset"); }
  Value reset_state(const Value& sums, const Value& state) const { return apply(0, part(sums, 1)) * state; }

  Value sums(const Value& given, const Value& state) const {
    const Value first = first_sums(given) + times(part(state, 0), operands_.recurrence);
    if (kind_ != "GRU") return first;
    if (!resets_first()) return ops::concat({first, part(given, 3)}, -1);
    const Value remembered = times(reset_state(first, state), operands_.extra);
    return ops::concat({first, part(given, 2) + remembered}, -1);
  }

  Value next_state(const Value& sums, const Value& state) const {
    Value next;
    if (kind_ == "LSTM") {
      next = lstm(sums, part(state, 1));
    } else if (kind_ == "GRU") {
      next = gru(sums, state);
    } else {
      next = apply(0, sums);
    }
    return operands_.live ? ops::where(operands_.live, next, state) : next;
  }

 private:
  /// x times the transposed weights. A product rearranges its second factor, so at every step that had better
  /// be the small one, provided that the batch fills the vectors.
  static Value times(const Value& x, const Value& weights) {
    constexpr int64_t kWideBatch = 16;
    if (x.dim(0) < kWideBatch) return ops::matmul(x, ops::swap_last(weights));
    return ops::swap_last(ops::matmul(weights, ops::swap_last(x)));
  }

  const std::string& activation(size_t index) const {
    return attributes_.get<std::string>(fmt::format("activation_{}", index));
  }

  Value apply(size_t index, const Value& x) const {
    const float limit = attributes_.real("clip", 0);
    return activate(activation(index), limit > 0 ? ops::clip(x, -limit, limit) : x);
  }

  // The sums are those of the input, output and forget gates, and of the candidate.
  Value lstm(const Value& sums, const Value& cell) const {
    const auto gate = [&](int64_t index, const Value& seen) {
      const Value sum = part(sums, index);
      return apply(0, operands_.extra ? sum + (part(operands_.extra, index) * seen) : sum);
    };
    const Value input = gate(0, cell);
    const Value kept = (attributes_.flag("input_forget") ? 1 - input : gate(2, cell)) * cell;
    const Value next = kept + (input * apply(1, part(sums, 3)));
    const Value output = gate(1, next);
    return ops::concat({output * activate(activation(2), next), next}, -1);
  }

  // The sums are those of the update and reset gates, and of the candidate. Where the reset comes after the
  // product, the candidate has two: from the state, and from the input.
  Value gru(const Value& sums, const Value& state) const {
    Value candidate = part(sums, 2);
    if (!resets_first()) candidate = reset_state(sums, candidate) + part(sums, 3);
    candidate = apply(1, candidate);
    return candidate + (apply(0, part(sums, 0)) * (state - candidate));
  }

  const Attributes& attributes_;
  std::string kind_;
  Operands operands_;
  int64_t units_;
};

Operands operands_in_body(LoopBuilder& loop, const Signature& node, size_t first) {
  Values values;
  for (size_t index = first; index < node.inputs.size(); ++index) {
    const bool is_live = node.inputs[index].dtype == DType::boolean;
    values.push_back(loop.input(index, is_live ? Loop::Access::turn : Loop::Access::whole));
  }
  return operands_among(values);
}

Loop forward_loop(const Signature& node) {
  LoopBuilder loop(node, node.attributes.flag("reverse"));
  const Value given = loop.input(0, Loop::Access::turn);
  const Value state = loop.input(1, Loop::Access::carried);
  const Cell cell(node.attributes, operands_in_body(loop, node, 2));
  const Value sums = cell.sums(given, state);
  const Value next = cell.next_state(sums, state);
  return loop.finish({next, sums}, next);
}

// Inputs: the gradients of the states, zeros like one state, the sums, the states before each step, and the
// Operands. It gives the gradients of the sums and of the first state.
Loop backward_loop(const Signature& node) {
  LoopBuilder loop(node, !node.attributes.flag("reverse"));
  const Value from_outputs = loop.input(0, Loop::Access::turn);
  const Value from_later_steps = loop.input(1, Loop::Access::carried);
  const Value sums = loop.input(2, Loop::Access::turn);
  const Value state = loop.input(3, Loop::Access::turn);
  const Operands operands = operands_in_body(loop, node, 4);
  const Cell cell(node.attributes, operands);

  Builder& builder = sums.builder();
  Values gradients = differentiate(builder, {{cell.next_state(sums, state), from_outputs + from_later_steps}},
                                   {sums, state});
  if (cell.resets_first()) {
    const Value of_reset_state = ops::matmul(cell.part(gradients[0], 2), operands.extra);
    const Values more =
        differentiate(builder, {{cell.reset_state(sums, state), of_reset_state}}, {sums, state});
    gradients = {gradients[0] + more[0], gradients[1] + more[1]};
  }
  const Value of_output = ops::matmul(cell.first_sums(gradients[0]), operands.recurrence);
  const Value by_product = ops::unslice(of_output, {0, 0}, {1, 1}, state.shape());
  return loop.finish({gradients[0]}, gradients[1] ? gradients[1] + by_product : by_product);
}

Value states_before(const Value& first, const Value& states, bool is_reversed) {
  const Value start = ops::reshape(first, {1, first.dim(0), first.dim(1)});
  const Value others = ops::narrow(states, 0, is_reversed ? 1 : 0, states.dim(0) - 1);
  return ops::concat(is_reversed ? Values{others, start} : Values{start, others}, 0);
}

/// Of the weights that multiplied `x` at each step.
Value weight_gradient(const Value& of_product, const Value& x) {
  const auto rows = [](const Value& all) { return ops::reshape(all, {all.dim(0) * all.dim(1), all.dim(2)}); };
  return ops::matmul(ops::swap_last(rows(of_product)), rows(x));
}

Values recurrence_gradient(const Backward& b) {
  const Value& first = b.in[1];
  const Value& states = b.out[0];
  const Value& sums = b.out[1];
  const Operands operands = operands_among(std::span(b.in).subspan(2));
  const Cell cell(b.attributes, operands);
  const Value before = states_before(first, states, b.attributes.flag("reverse"));

  Values inputs = {b.gradient, ops::expand(ops::scalar(first, 0), first.shape()), sums, before};
  inputs.insert(inputs.end(), b.in.begin() + 2, b.in.end());
  Values gradients = first.builder().add("RecurrenceGrad", inputs, b.attributes);
  const Value of_sums = gradients[0];
  gradients.push_back(weight_gradient(cell.first_sums(of_sums), cell.part(before, 0)));
  if (cell.resets_first()) {
    gradients.push_back(weight_gradient(cell.part(of_sums, 2), cell.reset_state(sums, before)));
  } else if (operands.extra) {
    // The output gate looks at the new cell, and the other two at the old.
    const Value seen = ops::concat({cell.part(before, 1), cell.part(states, 1), cell.part(before, 1)}, -1);
    gradients.push_back(ops::narrow(of_sums, -1, 0, seen.dim(-1)) * seen);
  }
  return gradients;
}

}  // namespace

std::vector<Primitive> recurrence_primitives() {
  return {loop_primitive<forward_loop>("Recurrence", 3, 5, recurrence_gradient),
          loop_primitive<backward_loop>("RecurrenceGrad", 5, 7)};
}

}  // namespace baton
