// Comparison, logic, selection and conversion.
#include <cmath>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value negation(const Value& x) { return ops::equal(x, ops::scalar(x, 0)); }
Value either(const Value& a, const Value& b) { return ops::map("Max", {a, b}); }

Value equal(Call call) { return ops::equal(call[0], call[1]); }
Value less(Call call) { return ops::less(call[0], call[1]); }
Value greater(Call call) { return ops::less(call[1], call[0]); }
Value less_or_equal(Call call) { return either(less(call), equal(call)); }
Value greater_or_equal(Call call) { return either(greater(call), equal(call)); }
Value logical_not(Call call) { return negation(call[0]); }
Value logical_and(Call call) { return ops::map("Min", {call[0], call[1]}); }
Value logical_or(Call call) { return either(call[0], call[1]); }
Value logical_xor(Call call) { return negation(equal(call)); }
Value is_nan(Call call) { return negation(ops::equal(call[0], call[0])); }
Value where(Call call) { return ops::where(call[0], call[1], call[2]); }
Value cast(Call call) { return ops::cast(call[0], from_onnx_type(call.attributes.integer("to"))); }
Value cast_like(Call call) { return ops::cast(call[0], call[1].dtype()); }

Value is_infinite(Call call) {
  const auto equals = [&](std::string_view attribute, float value) {
    return ops::equal(call[0], ops::scalar(call[0], call.attributes.flag(attribute, true) ? value : NAN));
  };
  const Value positive = equals("detect_positive", INFINITY);
  return either(positive, equals("detect_negative", -INFINITY));
}

}  // namespace

std::vector<Operator> logic_operators() {
  return {
      {"Equal", single<equal>},
      {"Less", single<less>},
      {"Greater", single<greater>},
      {"LessOrEqual", single<less_or_equal>},
      {"GreaterOrEqual", single<greater_or_equal>},
      {"Not", single<logical_not>},
      {"And", single<logical_and>},
      {"Or", single<logical_or>},
      {"Xor", single<logical_xor>},
      {"IsNaN", single<is_nan>},
      {"IsInf", single<is_infinite>},
      {"Where", single<where>},
      {"Cast", single<cast>, {}, "a narrower float or integer type does not round or wrap"},
      {"CastLike", single<cast_like>},
  };
}

}  // namespace baton
