// Operators that read or write at indices.
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value gather(Call call) { return ops::gather(call[0], call[1], call.attributes.integer("axis", 0)); }
Value gather_elements(Call call) {
  return ops::gather_elements(call[0], call[1], call.attributes.integer("axis", 0));
}

/// A tensor with its leading axes merged into one, and indices into that axis.
struct Rows {
  Value table;
  Value indices;
};

/// The last axis of `tuples` holds an index for each of the axes of `x` that follow its `batch_axes`.
Rows rows_at(const Value& x, const Value& tuples, int64_t batch_axes) {
  const int64_t length = tuples.dim(-1);
  if (batch_axes < 0 || batch_axes >= tuples.rank() || batch_axes + length > x.rank() ||
      !std::equal(x.shape().begin(), x.shape().begin() + batch_axes, tuples.shape().begin())) {
    throw error(Code::shape, "indices of {} do not fit {}", to_string(tuples.shape()), to_string(x.shape()));
  }
  const Shape places(tuples.shape().begin(), tuples.shape().end() - 1);
  Value flat = ops::expand(ops::scalar(tuples, 0), places);
  for (int64_t axis = 0; axis < batch_axes + length; ++axis) {
    const Value index =
        axis < batch_axes
            ? ops::along(ops::integers(x.builder(), ops::count_to(x.dim(axis))), axis, std::ssize(places))
            : ops::checked_indices(ops::reshape(ops::narrow(tuples, -1, axis - batch_axes, 1), places),
                                   x.dim(axis));
    flat = (flat * static_cast<double>(x.dim(axis))) + index;
  }
  Shape shape(x.shape().begin() + batch_axes + length, x.shape().end());
  shape.insert(shape.begin(), element_count(std::span(x.shape()).first(batch_axes + length)));
  return {ops::reshape(x, shape), flat};
}

Value gather_tuples(Call call) {
  const Rows rows = rows_at(call[0], call[1], call.attributes.integer("batch_dims", 0));
  return ops::gather(rows.table, rows.indices, 0);
}

Value scatter(Call call, const Rows& rows) {
  const Value table = widened(rows.table);
  const Value sums = ops::scatter_add(widened(call[2]), rows.indices, 0, table.shape());
  Value result = table + sums;
  if (call.choice("reduction", {"none", "add"}) == "none") {
    // Indices must not repeat. Where they do, all write the same value in practice, which the mean keeps.
    const Value ones = ops::expand(ops::scalar(table, 1), rows.indices.shape());
    const Value writes = ops::along(ops::scatter_add(ones, rows.indices, 0, {table.dim(0)}), 0, table.rank());
    const Value mean = sums / ops::map("Max", {writes, ops::scalar(table, 1)});
    result = ops::where(ops::cast(writes, DType::boolean), mean, table);
  }
  return ops::cast(ops::reshape(result, call[0].shape()), call[0].dtype());
}

Value scatter_tuples(Call call) { return scatter(call, rows_at(call[0], call[1], 0)); }

Value scatter_elements(Call call) {
  const Value& x = call[0];
  return scatter(call, {ops::reshape(x, {x.elements()}),
                        ops::flat_indices(x.shape(), call[1], x.axis(call.attributes.integer("axis", 0)))});
}

Values top_k(Call call) {
  const int64_t axis = call.attributes.integer("axis", -1);
  const Value x = ops::move_axis(call[0], axis, -1);
  const Value order =
      call.builder.add("ArgSort", {x}, {{"descending", call.attributes.integer("largest", 1)}})[0];
  const Value indices = ops::narrow(order, -1, 0, convert_element<int64_t>(call.number(1, -1)));
  return {ops::move_axis(ops::gather_elements(x, indices, -1), -1, axis), ops::move_axis(indices, -1, axis)};
}

}  // namespace

std::vector<Operator> indexing_operators() {
  constexpr std::string_view kReductions = "no reduction but `add`";
  return {
      {"Gather", single<gather>},
      {"GatherElements", single<gather_elements>},
      {"GatherND", single<gather_tuples>},
      {"ScatterElements", single<scatter_elements>, {}, kReductions},
      {"ScatterND", single<scatter_tuples>, {}, kReductions},
      {"TopK", top_k, {1}},
  };
}

}  // namespace baton
