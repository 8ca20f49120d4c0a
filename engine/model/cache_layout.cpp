#include "baton/engine/model/cache_layout.h"

namespace baton {

CacheLayout::CacheLayout(const Objective& objective) {
  for (const int64_t length : objective.data.lengths) tokens_before.push_back(tokens_before.back() + length);
  const Graph whole = objective.build_targets({{1, 1}});
  const Graph shortest =
      objective.data.lengths.empty() ? whole : objective.with_length(1).build_targets({{1, 1}});
  for (size_t index = 0; index < whole.outputs.size(); ++index) {
    const TensorType& row = whole.type(whole.outputs[index].tensor);
    const Column column{
        .row = row, .has_steps = row != shortest.type(shortest.outputs.at(index).tensor), .offset = bytes};
    if (column.has_steps) BATON_CHECK(row.shape.at(1) == objective.data.find(kInputField)->values.shape()[1]);
    columns[whole.outputs[index].name] = column;
    const Place last = place_of(column, objective.data.samples() - 1);
    bytes = last.offset + last.bytes;
  }
}

CacheLayout::Place CacheLayout::place_of(const Column& column, int64_t sample) const {
  if (!column.has_steps)
    return {.offset = column.offset + (sample * column.row.bytes()), .bytes = column.row.bytes()};
  const size_t step_bytes = column.row.bytes() / column.row.shape[1];
  return {.offset = column.offset + (tokens_before.at(sample) * step_bytes),
          .bytes = (tokens_before.at(sample + 1) - tokens_before[sample]) * step_bytes};
}

}  // namespace baton
