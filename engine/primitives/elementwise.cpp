// Element-wise primitives: arithmetic, functions, activations, comparisons, dropout and accumulation.
#include <algorithm>

#include "baton/engine/graph/accumulation.h"
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

using ops::map;
using ops::scalar;
using ops::where;

Shape common_shape(const Signature& node) {
  Shape shape;
  for (const TensorType& input : node.inputs) shape = ops::broadcast_shapes(shape, input.shape);
  return shape;
}

DType common_dtype(const Signature& node, size_t first = 0) {
  const TensorType& a = node.inputs[first];
  const TensorType& b = node.inputs.back();
  if (a.dtype != b.dtype) throw error(Code::shape, "cannot combine {} with {}", to_string(a), to_string(b));
  return a.dtype;
}

Types floats(const Signature& node) {
  node.require_floats();
  return {{DType::f32, common_shape(node)}};
}

Types numbers(const Signature& node) {
  const DType dtype = common_dtype(node);
  if (dtype != DType::f32 && dtype != DType::i64) {
    throw error(Code::unsupported, "has no arithmetic on {}", to_string(dtype));
  }
  return {{dtype, common_shape(node)}};
}

Types any_type(const Signature& node) { return {{common_dtype(node), common_shape(node)}}; }

Types comparison(const Signature& node) {
  common_dtype(node);
  return {{DType::boolean, common_shape(node)}};
}

Types selection(const Signature& node) {
  if (node.inputs[0].dtype != DType::boolean) {
    throw error(Code::shape, "the condition must be bool, but is {}", to_string(node.inputs[0]));
  }
  return {{common_dtype(node, 1), common_shape(node)}};
}

Types converted(const Signature& node) {
  const int64_t to = node.attributes.integer("to");
  BATON_CHECK(to >= 0 && to <= static_cast<int64_t>(DType::boolean));
  return {{static_cast<DType>(to), node.shape(0)}};
}

Types accumulation(const Signature& node) {
  return Types(accumulation_order(node.attributes).has_groups() ? 2 : 1, floats(node)[0]);
}

template <DType From, DType To>
Types stored_as(const Signature& node) {
  BATON_CHECK(node.inputs[0].dtype == From);
  return {{To, node.shape(0)}};
}

Types widened(const Signature& node) {
  BATON_CHECK(is_narrow(node.inputs[0].dtype) && node.inputs[0].dtype != DType::bf16);
  return {{DType::f32, node.shape(0)}};
}

// The values of a lane's `count` micro-batches, along a new first axis.
Types collection(const Signature& node) {
  TensorType all = node.inputs[0];
  all.shape.insert(all.shape.begin(), node.attributes.integer("count"));
  BATON_CHECK(all.shape[0] > 0);
  return {all};
}

// As in PyTorch, a tie gives half of the gradient to each side.
Values extremum_gradient(const Backward& b) {
  const Value zero = scalar(b.gradient, 0);
  const Value share = where(map("Equal", b.in), b.gradient * 0.5, b.gradient);
  return {where(map("Equal", {b.in[0], b.out[0]}), share, zero),
          where(map("Equal", {b.in[1], b.out[0]}), share, zero)};
}

Values swiglu_gradient(const Backward& b) {
  return {map("SiluGrad", {b.gradient * b.in[1], b.in[0]}), map("SwiGlu", {b.in[0], b.gradient})};
}

bool is_one(const Value& x) {
  return x.info().role == Role::constant && x.rank() == 0 && x.info().value.at(0) == 1;
}

// A root has no slope at 0. Exporters write norms and deviations as roots, and PyTorch gives those the
// gradient 0 there.
Values root_gradient(const Backward& b) {
  const Value zero = scalar(b.out[0], 0);
  const Value slope = b.gradient / (b.out[0] * 2);
  return {where(map("Equal", {b.out[0], zero}), zero, slope)};
}

}  // namespace

std::vector<Primitive> elementwise_primitives() {
  using B = const Backward&;
  return {
      {"Add", 2, 2, numbers,
       [](B b) -> Values {
         return {b.gradient, b.gradient};
       }},
      {"Sub", 2, 2, numbers,
       [](B b) -> Values {
         return {b.gradient, -b.gradient};
       }},
      {"Mul", 2, 2, numbers,
       [](B b) -> Values {
         return {b.gradient * b.in[1], b.gradient * b.in[0]};
       }},
      {"Div", 2, 2, numbers,
       [](B b) -> Values {
         const Value scaled = b.gradient / b.in[1];
         return {scaled, -(scaled * b.out[0])};
       }},
      {"Max", 2, 2, any_type, extremum_gradient},
      {"Min", 2, 2, any_type, extremum_gradient},
      {"Equal", 2, 2, comparison},
      {"Less", 2, 2, comparison},
      {"Where", 3, 3, selection,
       [](B b) -> Values {
         const Value zero = scalar(b.gradient, 0);
         return {{}, where(b.in[0], b.gradient, zero), where(b.in[0], zero, b.gradient)};
       }},
      {"Cast", 1, 1, converted},
      {"Neg", 1, 1, numbers, [](B b) -> Values { return {-b.gradient}; }},
      {"Sqrt", 1, 1, floats, root_gradient},
      {"Exp", 1, 1, floats, [](B b) -> Values { return {b.gradient * b.out[0]}; }},
      {"Tanh", 1, 1, floats,
       [](B b) -> Values {
         return {map("TanhGrad", {b.gradient, b.out[0]})};
       }},
      {"Sigmoid", 1, 1, floats,
       [](B b) -> Values {
         return {map("SigmoidGrad", {b.gradient, b.out[0]})};
       }},
      {"Relu", 1, 1, floats,
       [](B b) -> Values {
         return {map("ReluGrad", {b.gradient, b.out[0]})};
       }},
      {"Gelu", 1, 1, floats,
       [](B b) -> Values {
         return {map("GeluGrad", {b.gradient, b.in[0]})};
       }},
      {"GeluTanh", 1, 1, floats,
       [](B b) {
         return Values(1, map("GeluTanhGrad", {b.gradient, b.in[0]}));
       }},
      {"Silu", 1, 1, floats,
       [](B b) {
         return Values(1, map("SiluGrad", {b.gradient, b.in[0]}));
       }},
      {"HardSwish", 1, 1, floats,
       [](B b) {
         return Values(1, map("HardSwishGrad", {b.gradient, b.in[0]}));
       }},
      {"SwiGlu", 2, 2, floats, swiglu_gradient},
      {"Clip", 1, 1, floats,
       [](B b) -> Values {
         return {map("ClipGrad", {b.gradient, b.out[0]}, b.attributes)};
       }},
      {"TanhGrad", 2, 2, floats},
      {"SigmoidGrad", 2, 2, floats},
      {"ReluGrad", 2, 2, floats},
      {"GeluGrad", 2, 2, floats},
      {"GeluTanhGrad", 2, 2, floats},
      {"SiluGrad", 2, 2, floats},
      {"HardSwishGrad", 2, 2, floats},
      {"ClipGrad", 2, 2, floats},
      // These three come into a graph after its gradients. See graph/precision.h.
      {"RoundToBf16", 1, 1, floats},
      {"ToBf16", 1, 1, stored_as<DType::f32, DType::bf16>},
      {"FromBf16", 1, 1, stored_as<DType::bf16, DType::f32>},
      // For the other narrow types. See graph/stored_types.h.
      {"Widen", 1, 1, widened},
      // The mask is a function of the step and the sample, so the backward pass draws it again instead of
      // keeping it.
      {"Dropout", 1, 1, floats,
       [](B b) -> Values { return b.gradient.builder().add("Dropout", {b.gradient}, b.attributes); }},
      // It draws from the device's secret, or if it is "seeded" from the run's seed.
      {"AddNoise", 1, 1, floats, [](B b) -> Values { return {b.gradient}; }},
      {"Accumulate", 1, 1, accumulation},
      {"Collect", 1, 1, collection},
  };
}

namespace ops {

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const int64_t x = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t y = back <= b.size() ? b[b.size() - back] : 1;
    if (x != y && x != 1 && y != 1) {
      throw error(Code::shape, "shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    result[result.size() - back] = x == 1 ? y : x;
  }
  return result;
}

Value map(std::string_view primitive, const Values& inputs, const Attributes& attributes) {
  Builder& builder = inputs.at(0).builder();
  Shape shape;
  for (const Value& input : inputs) shape = broadcast_shapes(shape, input.shape());

  // If all full-sized operands are transposed alike, work in their layout and transpose the result instead.
  std::vector<Ints> orders;
  for (const Value& input : inputs) {
    if (input.shape() == shape) orders.push_back(as_transposed(input).order);
  }
  if (orders.empty() || orders[0].empty() || std::ranges::count(orders, orders[0]) != std::ssize(orders)) {
    return builder.add(primitive, inputs, attributes)[0];
  }
  // The samples must not leave the first axis of a draw. They are known by their number, so a first axis of
  // as many steps stays too. That changes only which word an element gets.
  if (draws_random_words(primitive) && orders[0][0] != 0 &&
      shape[0] == builder.graph().lanes.at(builder.cursor().lane).samples)
    return builder.add(primitive, inputs, attributes)[0];
  Values sources;
  for (const Value& input : inputs) {
    Shape padded = input.shape();
    padded.insert(padded.begin(), shape.size() - padded.size(), 1);
    sources.push_back(input.rank() == 0 ? input
                                        : transpose(reshape(input, padded), inverse_order(orders[0])));
  }
  return transpose(builder.add(primitive, sources, attributes)[0], orders[0]);
}

Value scalar(const Value& like, double value) {
  const Tensor tensor = like.dtype() == DType::f32 ? Tensor::floats({}, {static_cast<float>(value)})
                                                   : Tensor::integers({}, {convert_element<int64_t>(value)});
  return like.builder().constant(tensor.cast(like.dtype()));
}

Value cast(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : map("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Value where(const Value& condition, const Value& a, const Value& b) {
  return map("Where", {condition, a, b});
}

Value clip(const Value& x, float low, float high) { return map("Clip", {x}, {{"low", low}, {"high", high}}); }

Value dropout(const Value& x, float probability, const std::string& name) {
  return probability == 0 ? x : map("Dropout", {x}, {{"probability", probability}, {"name", name}});
}

Value accumulate(const Value& x, float decay) {
  Builder& builder = x.builder();
  return builder.add(
      "Accumulate", {x},
      {{"decay", decay}, {"count", int64_t{builder.graph().repeats(builder.cursor().lane)}}})[0];
}

void track(const Value& statistic, const Value& observed, float rate) {
  Builder& builder = statistic.builder();
  Value& next = builder.next_value(statistic);
  const auto kept =
      static_cast<float>(elementary::whole_power(1.0 - rate, builder.graph().repeats(builder.cursor().lane)));
  // A statistic that moves twice in a step does so at its first place. Its next value would otherwise go to a
  // later stage and back, and the two stages' last tasks would wait for each other.
  const int first_position = next.info().producer < 0 ? builder.cursor().position
                                                      : builder.graph().nodes[next.info().producer].position;
  const auto at_first_place = [&](const auto& build) {
    const int own_position = std::exchange(builder.cursor().position, first_position);
    const Value built = build();
    builder.cursor().position = own_position;
    return built;
  };
  const Value old = at_first_place([&] { return builder.add("Mul", {next, scalar(next, kept)})[0]; });
  // The old value is read last, so that where steps overlap, each builds on the one before.
  builder.postpone_to_finish(old);
  const Value added = accumulate(observed, 1 - rate) * rate;
  next = at_first_place([&] { return old + added; });
}

}  // namespace ops

Value operator-(const Value& x) { return map("Neg", {x}); }
Value operator+(const Value& a, const Value& b) { return map("Add", {a, b}); }
Value operator-(const Value& a, const Value& b) { return map("Sub", {a, b}); }
Value operator*(const Value& a, const Value& b) {
  return is_one(b) && a.dtype() == b.dtype() ? a : map("Mul", {a, b});
}
Value operator/(const Value& a, const Value& b) { return map("Div", {a, b}); }
Value operator+(const Value& a, double b) { return a + scalar(a, b); }
Value operator-(const Value& a, double b) { return a - scalar(a, b); }
Value operator-(double a, const Value& b) { return scalar(b, a) - b; }
Value operator*(const Value& a, double b) { return a * scalar(a, b); }
Value operator/(const Value& a, double b) { return a / scalar(a, b); }
Value operator/(double a, const Value& b) { return scalar(b, a) / b; }

}  // namespace baton
