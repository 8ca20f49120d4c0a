#include "baton/engine/optim/sparse_gradients.h"

#include <algorithm>
#include <cstring>

#include "baton/engine/base/reference.h"
#include "baton/engine/graph/accumulation.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// The ScatterAdd nodes, each summed over its lane, that add up to `gradient` from left to right. None if
/// anything else has a part in it, as when a model's head shares the table.
std::vector<const Node*> find_lookups(Builder& builder, TensorId gradient) {
  const auto one = [&](TensorId id) -> const Node* {
    const Node* sum = Value(builder, id).made_by("Accumulate");
    if (sum == nullptr || builder.graph().type(id) != builder.graph().type(gradient)) return nullptr;
    const Node* lookup = Value(builder, sum->inputs[0]).made_by("ScatterAdd");
    const bool is_by_row = lookup != nullptr && lookup->attributes.integer("axis") == 0;
    return is_by_row && lookup->lane != kOncePerStep ? lookup : nullptr;
  };
  std::vector<const Node*> lookups;
  TensorId rest = gradient;
  while (const Node* sum = Value(builder, rest).made_by("Add")) {
    lookups.push_back(one(sum->inputs[1]));
    rest = sum->inputs[0];
  }
  lookups.push_back(one(rest));
  if (std::ranges::count(lookups, nullptr) > 0) return {};
  std::ranges::reverse(lookups);
  return lookups;
}

/// Rows of values, each with a key that is at most `padding`.
struct KeyedRows {
  Value keys;
  Value values;
  int64_t padding = 0;
};

/// Adds up the rows with equal keys, in the order that they have, and sorts the sums by key. The rows that
/// are then left over are zeros with the key `padding`.
KeyedRows sum_by_key(const KeyedRows& rows) {
  const int64_t count = rows.keys.dim(0);
  const auto padding = static_cast<double>(rows.padding);
  const Value order = rows.keys.builder().add("ArgSort", {rows.keys})[0];
  const Value sorted = ops::gather(rows.keys, order, 0);
  const Value before =
      ops::concat({ops::integers(sorted.builder(), {-1}), ops::narrow(sorted, 0, 0, count - 1)}, 0);
  const Value is_first = ops::cast(ops::less(before, sorted), DType::i64);
  const Value places = ops::cumulative_sum(is_first, 0, false) - 1;
  return {.keys = ops::scatter_add((sorted - padding) * is_first, places, 0, {count}) + padding,
          .values = ops::scatter_add(rows.values, ops::scatter_add(places, order, 0, {count}), 0,
                                     rows.values.shape()),
          .padding = rows.padding};
}

// The dense gradient is summed within a micro-batch, then within a group of micro-batches, then over the
// groups, and then over the lookups. Rounding follows that order, so a key holds the row, the lookup, the
// group and the micro-batch, and loses them in turn.
KeyedRows sum_lookups(Builder& builder, const std::vector<const Node*>& lookups, const Shape& table) {
  const int64_t most_groups = builder.graph().micro_batches();
  const int64_t largest_group = accumulation_group(most_groups);
  const int64_t keys_per_lookup = most_groups * largest_group;
  const int64_t keys_per_row = std::ssize(lookups) * keys_per_lookup;
  Values keys;
  Values values;
  for (const Node* lookup : lookups) {
    builder.cursor() = {lookup->lane, lookup->pass, lookup->position};
    const int64_t repeats = builder.graph().repeats(lookup->lane);
    const int64_t count = builder.graph().type(lookup->inputs[1]).elements();
    const auto collect = [&](TensorId id, const Shape& shape) {
      return ops::reshape(builder.add("Collect", {Value(builder, id)}, {{"count", repeats}})[0], shape);
    };
    const Value indices = collect(lookup->inputs[1], {repeats, count});
    const Value rows = ops::where(ops::less(indices, ops::scalar(indices, 0)),
                                  indices + static_cast<double>(table[0]), indices);
    const int64_t group = accumulation_group(repeats);
    Ints places = ops::count_to(repeats);
    for (int64_t& place : places)
      place = (std::ssize(keys) * keys_per_lookup) + (place / group * largest_group) + (place % group);
    const Value origins = ops::integers(builder, places);
    keys.push_back(ops::reshape((rows * static_cast<double>(keys_per_row)) + ops::along(origins, 0, 2),
                                {repeats * count}));
    values.push_back(collect(lookup->inputs[0], {repeats * count, element_count(table) / table[0]}));
  }
  KeyedRows sums = sum_by_key({ops::concat(keys, 0), ops::concat(values, 0), table[0] * keys_per_row});
  for (const int64_t divisor : {largest_group, most_groups, int64_t{std::ssize(lookups)}}) {
    if (divisor > 1)
      sums = sum_by_key({sums.keys / static_cast<double>(divisor), sums.values, sums.padding / divisor});
  }
  return sums;
}

}  // namespace

Graph make_gradients_sparse(const Graph& graph) {
  // Summing holds the rows that were looked up as many as three times over.
  constexpr int64_t kLeastRowsPerLookup = 4;
  Builder builder(graph);
  std::vector<Output> outputs;
  for (Output output : graph.outputs) {
    const Shape& table = graph.type(output.tensor).shape;
    std::vector<const Node*> lookups;
    if (output.kind == OutputKind::gradient) lookups = find_lookups(builder, output.tensor);
    int64_t count = 0;
    for (const Node* lookup : lookups)
      count += graph.type(lookup->inputs[1]).elements() * graph.repeats(lookup->lane);
    if (count > 0 && count * kLeastRowsPerLookup <= table[0]) {
      const KeyedRows sums = sum_lookups(builder, lookups, table);
      output.tensor = sums.values.id();
      outputs.push_back({OutputKind::rows, output.name, sums.keys.id()});
    }
    outputs.push_back(std::move(output));
  }
  if (outputs.size() == graph.outputs.size()) return graph;
  Graph result = builder.graph();
  result.outputs = std::move(outputs);
  return prune(result);
}

Tensor dense_gradient(const Shape& shape, const Tensor& sums, const Tensor& rows) {
  return computed_floats(shape, [sums = sums.values<float>(), rows = rows.values<int64_t>(),
                                 width = sums.shape().at(1)](int64_t first, std::span<float> out) {
    if (out.empty()) return;
    // This file is not compiled with vectors, so a loop would take several times as long.
    std::memset(out.data(), 0, out.size_bytes());
    const int64_t end = first + std::ssize(out);
    // The padding has a number beyond the table, so it is never reached.
    for (auto row = std::ranges::lower_bound(rows, first / width); row != rows.end() && *row * width < end;
         ++row) {
      const int64_t start = *row * width;
      const int64_t from = std::max(first, start);
      const std::span<float> sum = sums.subspan((row - rows.begin()) * width, width);
      std::ranges::copy(sum.subspan(from - start, std::min(end, start + width) - from),
                        out.begin() + (from - first));
    }
  });
}

}  // namespace baton
