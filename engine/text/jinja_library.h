// What a template can do with its values: operators, functions, methods, filters and tests. One that is not
// here is refused by name when it is reached, since a template has many branches that a conversation may not
// take.
#pragma once

#include "baton/engine/text/jinja_value.h"

namespace baton::jinja {

struct Call {
  std::string name;
  /// The object of a method, filter or test is the first.
  List arguments;
  Dict keywords;
  Budget& budget;

  /// Undefined if it is given neither way.
  Value argument(size_t place, std::string_view keyword = "") const {
    return place < arguments.size() ? arguments[place] : Value(keywords).find(keyword);
  }
};

/// Not for `and`, `or` and `not`.
Value apply_operator(std::string_view sign, const Value& a, const Value& b, Budget& budget);
Value item_of(const Value& object, const Value& key, Budget& budget);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);
Value call_function(const Call& call);
Value call_method(const Call& call);
Value apply_filter(const Call& call);
bool passes_test(const Call& call);

}  // namespace baton::jinja
