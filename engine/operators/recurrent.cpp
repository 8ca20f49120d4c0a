// LSTM, GRU and RNN, unrolled over the sequence. The inputs of all steps are multiplied at once.
#include <algorithm>

#include <utility>
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

// The inputs that the three share, by position.
constexpr size_t kWeights = 1;
constexpr size_t kRecurrence = 2;
constexpr size_t kBias = 3;
constexpr size_t kLengths = 4;
constexpr size_t kFirstState = 5;
constexpr size_t kPeepholes = 7;

/// One direction's share of an operator.
class Cell {
 public:
  Cell(Call call, int64_t direction, const Names& default_activations)
      : call_(call),
        direction_(direction),
        hidden_(call[kRecurrence].dim(-1)),
        recurrence_(own(kRecurrence)),
        activations_(default_activations) {
    const Names stated = call.attributes.get("activations", Names{});
    const size_t first = direction * activations_.size();
    if (stated.size() >= first + activations_.size())
      std::copy_n(stated.begin() + static_cast<int64_t>(first), activations_.size(), activations_.begin());
    const int64_t rows = recurrence_.dim(0);
    const Value bias = call.has(kBias) ? own(kBias) : ops::expand(ops::scalar(recurrence_, 0), {2 * rows});
    input_bias_ = ops::narrow(bias, 0, 0, rows);
    recurrent_bias_ = ops::narrow(bias, 0, rows, rows);
    if (call.has(kPeepholes)) peepholes_ = own(kPeepholes);
    if (call.type != "GRU" || call.attributes.flag("linear_before_reset")) return;
    gate_recurrence_ = ops::narrow(recurrence_, 0, 0, 2 * hidden_);
    candidate_recurrence_ = ops::narrow(recurrence_, 0, 2 * hidden_, hidden_);
  }

  /// What the inputs add to the gates, for all steps.
  Value project(const Value& x) const {
    const Value product = times(x, own(kWeights));
    return product + (splits_bias() ? input_bias_ : input_bias_ + recurrent_bias_);
  }

  /// The state is the output, and for an LSTM also the cell.
  Values step(const Value& projected, const Values& state) const {
    if (call_.type == "GRU") return {gru(projected, state[0])};
    const Value gates = projected + times(state[0], recurrence_);
    return call_.type == "LSTM" ? lstm(gates, state[1]) : Values{apply(0, gates)};
  }

 private:
  static Value times(const Value& x, const Value& weights) { return ops::matmul(x, ops::swap_last(weights)); }
  bool splits_bias() const { return call_.type == "GRU" && !gate_recurrence_; }
  Value part(const Value& gates, int64_t index) const {
    return ops::narrow(gates, -1, index * hidden_, hidden_);
  }

  Value own(size_t input) const {
    return ops::gather(call_[input], call_.builder.constant(Tensor::integers({}, {direction_})), 0);
  }

  Value apply(size_t activation, const Value& x) const {
    const float limit = call_.attributes.real("clip", 0);
    return activate(activations_[activation], limit > 0 ? ops::clip(x, -limit, limit) : x);
  }

  // The gates' order is input, output, forget, cell.
  Values lstm(const Value& gates, const Value& cell) const {
    const auto gate = [&](int64_t index, const Value& seen) {
      const Value sum = part(gates, index);
      return apply(0, peepholes_ ? sum + (part(peepholes_, index) * seen) : sum);
    };
    const Value input = gate(0, cell);
    const Value kept = (call_.attributes.flag("input_forget") ? 1 - input : gate(2, cell)) * cell;
    const Value next = kept + (input * apply(1, part(gates, 3)));
    const Value output = gate(1, next);
    return {output * activate(activations_[2], next), next};
  }

  // The gates' order is update, reset, candidate.
  Value gru(const Value& projected, const Value& previous) const {
    const Value recurrent =
        splits_bias() ? times(previous, recurrence_) + recurrent_bias_ : times(previous, gate_recurrence_);
    const auto gate = [&](int64_t index) {
      const Value from_input = part(projected, index);
      return apply(0, from_input + part(recurrent, index));
    };
    const Value update = gate(0);
    const Value reset = gate(1);
    const Value remembered =
        splits_bias() ? reset * part(recurrent, 2) : times(reset * previous, candidate_recurrence_);
    const Value candidate = apply(1, part(projected, 2) + remembered);
    return candidate + (update * (previous - candidate));
  }

  Call call_;
  int64_t direction_;
  int64_t hidden_;
  Value recurrence_;
  Names activations_;
  Value input_bias_, recurrent_bias_, peepholes_, gate_recurrence_, candidate_recurrence_;
};

void expect_shape(Call call, size_t input, const Shape& shape) {
  if (!call.has(input) || call[input].shape() == shape) return;
  throw error(Code::shape, "input {} must be {}, but is {}", input, to_string(shape),
              to_string(call[input].shape()));
}

/// Joins [batch, hidden] matrices along a new first axis.
Value stack(const Values& parts) {
  Shape shape = parts.at(0).shape();
  shape.insert(shape.begin(), std::ssize(parts));
  return ops::reshape(ops::concat(parts, 0), shape);
}

Values unroll(Call call, int64_t gates, const Names& activations) {
  if (call.attributes.has("activation_alpha") || call.attributes.has("activation_beta")) {
    throw error(Code::unsupported, "activation_alpha and activation_beta are not supported");
  }
  if (call[0].rank() != 3 || call[0].elements() == 0)
    throw error(Code::shape, "needs a batch of sequences, but gets {}", to_string(call[0].shape()));
  const bool batch_first = call.attributes.flag("layout");
  const auto relaid = [&](const Value& x) { return batch_first ? ops::move_axis(x, 0, 1) : x; };
  const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const Value x = relaid(call[0]);
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const int64_t batch = x.dim(1);
  const int64_t hidden = call[kRecurrence].dim(-1);
  const size_t states = call.type == "LSTM" ? 2 : 1;
  expect_shape(call, kWeights, {directions, gates * hidden, x.dim(2)});
  expect_shape(call, kRecurrence, {directions, gates * hidden, hidden});
  expect_shape(call, kBias, {directions, 2 * gates * hidden});
  expect_shape(call, kLengths, {batch});

  Values sequences;
  std::vector<Values> finals(states);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Cell cell(call, direction, activations);
    const Value projected = cell.project(x);
    Values state;
    for (size_t input = kFirstState; input < kFirstState + states; ++input) {
      expect_shape(call, input,
                   batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden});
      state.push_back(call.has(input)
                          ? ops::reshape(ops::narrow(relaid(call[input]), 0, direction, 1), {batch, hidden})
                          : ops::expand(ops::scalar(x, 0), {batch, hidden}));
    }
    Ints times = ops::count_to(x.dim(0));
    if (way == "reverse" || direction == 1) std::ranges::reverse(times);
    Values outputs(times.size());
    for (const int64_t time : times) {
      const Values previous = std::exchange(
          state, cell.step(ops::reshape(ops::narrow(projected, 0, time, 1), {batch, gates * hidden}), state));
      outputs[time] = state[0];
      if (!call.has(kLengths)) continue;
      const Value live =
          ops::less(ops::scalar(call[kLengths], static_cast<double>(time)), ops::along(call[kLengths], 0, 2));
      outputs[time] = ops::where(live, state[0], ops::scalar(x, 0));
      for (size_t i = 0; i < states; ++i) state[i] = ops::where(live, state[i], previous[i]);
    }
    sequences.push_back(ops::reshape(stack(outputs), {x.dim(0), 1, batch, hidden}));
    for (size_t i = 0; i < states; ++i) finals[i].push_back(state[i]);
  }
  const Value all = ops::concat(sequences, 1);
  Values results = {batch_first ? ops::move_axis(all, 2, 0) : all};
  for (const Values& final : finals) results.push_back(relaid(stack(final)));
  return results;
}

Values lstm(Call call) { return unroll(call, 4, {"Sigmoid", "Tanh", "Tanh"}); }
Values gru(Call call) { return unroll(call, 3, {"Sigmoid", "Tanh"}); }
Values rnn(Call call) { return unroll(call, 1, {"Tanh"}); }

}  // namespace

std::vector<Operator> recurrent_operators() {
  constexpr std::string_view kLimits = "no `activation_alpha` or `activation_beta`";
  return {{"LSTM", lstm, {}, kLimits}, {"GRU", gru, {}, kLimits}, {"RNN", rnn, {}, kLimits}};
}

}  // namespace baton
