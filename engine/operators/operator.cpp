#include "baton/engine/operators/operator.h"

#include <algorithm>
#include <array>

namespace baton {

const Value& OperatorCall::operator[](size_t input) const {
  if (!has(input)) throw error(Code::value, "input {} is missing", input);
  return inputs[input];
}

const Tensor& OperatorCall::constant(size_t input) const {
  const TensorInfo& tensor = (*this)[input].info();
  if (tensor.role != Role::constant) {
    throw error(Code::unsupported, "input {} must be known before the run, but depends on data or weights",
                input);
  }
  return tensor.value;
}

double OperatorCall::number(size_t input, double fallback) const {
  if (!has(input)) return fallback;
  const Tensor& value = constant(input);
  if (value.elements() != 1)
    throw error(Code::shape, "input {} must be one number, but is {}", input, to_string(value.shape()));
  return value.at(0);
}

Ints OperatorCall::integers(size_t input) const {
  const Tensor value = constant(input).cast(DType::i64);
  return {value.values<int64_t>().begin(), value.values<int64_t>().end()};
}

std::string OperatorCall::choice(std::string_view attribute, const Names& choices) const {
  std::string chosen = attributes.text(attribute, choices[0]);
  if (std::ranges::count(choices, chosen) > 0) return chosen;
  throw error(Code::unsupported, "{} '{}' is not supported; only {}", attribute, chosen,
              quoted_list(choices));
}

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> operators = [] {
    std::vector<Operator> all;
    for (const auto family :
         {math_operators, activation_operators, logic_operators, product_operators, shape_operators,
          generator_operators, indexing_operators, reduction_operators, window_operators, resize_operators,
          normalization_operators, recurrent_operators, attention_operators, loss_operators}) {
      std::ranges::copy(family(), std::back_inserter(all));
    }
    std::ranges::sort(all, {}, &Operator::name);
    BATON_CHECK(std::ranges::adjacent_find(all, {}, &Operator::name) == all.end());
    return all;
  }();
  return operators;
}

const std::vector<Operator>& own_operators() {
  static const std::vector<Operator> operators = [] {
    std::vector<Operator> all = decoder_operators();
    std::ranges::move(training_operators(), std::back_inserter(all));
    return all;
  }();
  return operators;
}

const Operator* find_operator(std::string_view name) {
  if (const auto own = std::ranges::find(own_operators(), name, &Operator::name);
      own != own_operators().end())
    return &*own;
  const auto found = std::ranges::lower_bound(all_operators(), name, {}, &Operator::name);
  return found == all_operators().end() || found->name != name ? nullptr : &*found;
}

bool reads_values(std::string_view type, size_t input) {
  return type != "Shape" && type != "Size" && type != "EyeLike" && (type != "CastLike" || input == 0);
}

int64_t onnx_type(DType dtype) {
  static constexpr std::array kCodes = {1, 7, 2, 9};
  return kCodes.at(static_cast<size_t>(dtype));
}

DType from_onnx_type(int64_t code) {
  for (const DType dtype : {DType::f32, DType::i64, DType::u8, DType::boolean}) {
    if (onnx_type(dtype) == code) return dtype;
  }
  throw error(Code::unsupported, "element type {} is not supported", code);
}

Value widened(const Value& x) { return size_of(x.dtype()) == 1 ? ops::cast(x, DType::i64) : x; }

Value activate(const std::string& name, const Value& x) {
  for (const Operator& known : activation_operators()) {
    if (known.name == name) return known.rule({name, x.builder(), {x}, {}, {}, false})[0];
  }
  throw error(Code::unsupported, "the activation '{}' is not supported", name);
}

Value along_channels(const Value& vector, const Value& x) {
  if (vector.elements() != x.dim(1)) {
    throw error(Code::shape, "the input {} has {} channels, but a value for each is {}", to_string(x.shape()),
                x.dim(1), to_string(vector.shape()));
  }
  return ops::along(vector, 1, x.rank());
}

}  // namespace baton
