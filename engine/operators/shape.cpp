// Operators that rearrange elements.
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Values flatten(Call call) {
  const Value& x = call[0];
  const int64_t given = call.attributes.integer("axis", 1);
  const int64_t axis = given == x.rank() ? given : x.axis(given);
  const std::span<const int64_t> shape = x.shape();
  return {ops::reshape(x, {element_count(shape.first(axis)), element_count(shape.subspan(axis))})};
}

Values transpose(Call call) {
  const Ints forwards = ops::axes_from(call[0], 0);
  return {ops::transpose(call[0], call.attributes.ints("perm", {forwards.rbegin(), forwards.rend()}))};
}

}  // namespace

std::vector<Operator> shape_operators() {
  return {
      {"Identity", [](Call call) -> Values { return {call[0]}; }},
      {"Flatten", flatten},
      {"Transpose", transpose},
      {"Concat",
       [](Call call) -> Values { return {ops::concat(call.inputs, call.attributes.integer("axis", 1))}; }},
  };
}

}  // namespace baton
