// LSTM, GRU and RNN. The inputs of all steps are multiplied at once, and the rest is a Recurrence.
#include <algorithm>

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
class Direction {
 public:
  Direction(Call call, int64_t index, bool is_reversed)
      : call_(call),
        index_(index),
        is_reversed_(is_reversed),
        units_(call[kRecurrence].dim(-1)),
        recurrence_(own(kRecurrence)) {}

  /// The state after each step of `x`. `live` may be empty.
  Value run(const Value& x, const Value& first_state, const Value& live, const Names& activations) const {
    Values inputs = {project(x), first_state};
    if (call_.type == "GRU" && !resets_last()) {
      inputs.push_back(ops::narrow(recurrence_, 0, 0, 2 * units_));
      inputs.push_back(ops::narrow(recurrence_, 0, 2 * units_, units_));
    } else {
      inputs.push_back(recurrence_);
    }
    if (call_.has(kPeepholes)) inputs.push_back(own(kPeepholes));
    if (live) inputs.push_back(live);
    return x.builder().add("Recurrence", inputs, attributes(activations))[0];
  }

 private:
  bool resets_last() const { return call_.type == "GRU" && call_.attributes.flag("linear_before_reset"); }

  Value own(size_t input) const {
    return ops::gather(call_[input], call_.builder.constant(Tensor::integers({}, {index_})), 0);
  }

  Attributes attributes(Names activations) const {
    const Names stated = call_.attributes.get("activations", Names{});
    const size_t first = index_ * activations.size();
    if (stated.size() >= first + activations.size())
      std::copy_n(stated.begin() + static_cast<int64_t>(first), activations.size(), activations.begin());
    Attributes all = {{"cell", std::string(call_.type)},
                      {"reverse", int64_t{is_reversed_}},
                      {"clip", call_.attributes.real("clip", 0)},
                      {"input_forget", call_.attributes.integer("input_forget", 0)},
                      {"linear_before_reset", int64_t{resets_last()}}};
    for (size_t i = 0; i < activations.size(); ++i) all.set(fmt::format("activation_{}", i), activations[i]);
    return all;
  }

  /// What the inputs and the biases add to the cell's sums, for all steps.
  Value project(const Value& x) const {
    const int64_t rows = recurrence_.dim(0);
    const Value bias = call_.has(kBias) ? own(kBias) : ops::expand(ops::scalar(x, 0), {2 * rows});
    const Value input_bias = ops::narrow(bias, 0, 0, rows);
    const Value recurrent_bias = ops::narrow(bias, 0, rows, rows);
    const Value product = ops::matmul(x, ops::swap_last(own(kWeights)));
    if (!resets_last()) return product + (input_bias + recurrent_bias);
    // The reset gate scales the candidate's recurrent bias too, so that stays apart from the input's share.
    const auto gates = [&](const Value& all) { return ops::narrow(all, -1, 0, 2 * units_); };
    const auto candidate = [&](const Value& all) { return ops::narrow(all, -1, 2 * units_, units_); };
    const Value from_input = product + input_bias;
    return ops::concat(
        {gates(from_input) + gates(recurrent_bias),
         ops::expand(candidate(recurrent_bias), {x.dim(0), x.dim(1), units_}), candidate(from_input)},
        -1);
  }

  Call call_;
  int64_t index_;
  bool is_reversed_;
  int64_t units_;
  Value recurrence_;
};

void expect_shape(Call call, size_t input, const Shape& shape) {
  if (!call.has(input) || call[input].shape() == shape) return;
  throw error(Code::shape, "input {} must be {}, but is {}", input, to_string(shape),
              to_string(call[input].shape()));
}

/// Whether each sample has each step: [steps, batch, 1]. Empty if all have all.
Value live_steps(Call call, int64_t steps) {
  if (!call.has(kLengths)) return {};
  const Value times = ops::cast(ops::integers(call.builder, ops::count_to(steps)), call[kLengths].dtype());
  return ops::less(ops::along(times, 0, 3), ops::along(call[kLengths], 1, 3));
}

Values recur(Call call, int64_t gates, const Names& activations) {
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
  expect_shape(call, kPeepholes, {directions, 3 * hidden});

  const int64_t steps = x.dim(0);
  const Value live = live_steps(call, steps);

  Values sequences;
  std::vector<Values> finals(states);
  for (int64_t direction = 0; direction < directions; ++direction) {
    Values first;
    for (size_t input = kFirstState; input < kFirstState + states; ++input) {
      expect_shape(call, input,
                   batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden});
      first.push_back(call.has(input)
                          ? ops::reshape(ops::narrow(relaid(call[input]), 0, direction, 1), {batch, hidden})
                          : ops::expand(ops::scalar(x, 0), {batch, hidden}));
    }
    const bool is_reversed = way == "reverse" || direction == 1;
    const Value all =
        Direction(call, direction, is_reversed).run(x, ops::concat(first, -1), live, activations);
    Value outputs = ops::narrow(all, -1, 0, hidden);
    if (live) outputs = ops::where(live, outputs, ops::scalar(x, 0));
    sequences.push_back(ops::reshape(outputs, {steps, 1, batch, hidden}));
    const Value last = ops::narrow(all, 0, is_reversed ? 0 : steps - 1, 1);
    for (size_t i = 0; i < states; ++i)
      finals[i].push_back(ops::narrow(last, -1, static_cast<int64_t>(i) * hidden, hidden));
  }
  const Value all = ops::concat(sequences, 1);
  Values results = {batch_first ? ops::move_axis(all, 2, 0) : all};
  for (const Values& final : finals) results.push_back(relaid(ops::concat(final, 0)));
  return results;
}

Values lstm(Call call) { return recur(call, 4, {"Sigmoid", "Tanh", "Tanh"}); }
Values gru(Call call) { return recur(call, 3, {"Sigmoid", "Tanh"}); }
Values rnn(Call call) { return recur(call, 1, {"Tanh"}); }

}  // namespace

std::vector<Operator> recurrent_operators() {
  constexpr std::string_view kLimits = "no `activation_alpha` or `activation_beta`";
  return {{"LSTM", lstm, {}, kLimits}, {"GRU", gru, {}, kLimits}, {"RNN", rnn, {}, kLimits}};
}

}  // namespace baton
