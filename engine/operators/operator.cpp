#include "baton/engine/operators/operator.h"

#include <map>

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

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family : {math_operators, shape_operators, window_operators, normalization_operators}) {
      for (const Operator& entry : family()) BATON_CHECK(all.emplace(entry.name, entry).second);
    }
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

Value along_channels(const Value& vector, const Value& x) {
  if (vector.elements() != x.dim(1)) {
    throw error(Code::shape, "the input {} has {} channels, but a value for each is {}", to_string(x.shape()),
                x.dim(1), to_string(vector.shape()));
  }
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.dim(1);
  return ops::reshape(vector, shape);
}

}  // namespace baton
