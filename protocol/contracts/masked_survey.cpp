#include "baton/protocol/contracts/masked_survey.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

constexpr size_t kMoments = 3;

std::vector<Column*> columns_by_name(Preparation& preparation) {
  std::vector<Column*> columns;
  for (auto& entry : preparation) {
    std::map<std::pair<std::string, std::string>, Column*> sorted;
    for (Column& column : entry.second.columns) sorted[{folded(column.name), column.name}] = &column;
    for (const auto& named : sorted) columns.push_back(named.second);
  }
  return columns;
}

}  // namespace

Preparation without_statistics(Preparation survey) {
  for (Column* column : columns_by_name(survey)) {
    if (column->count == 0) continue;
    // A deviation without squares is one that the experiment has stated.
    if (column->squares > 0) column->deviation = 1;
    column->count = 1;
    column->mean = column->squares = 0;
  }
  return survey;
}

std::vector<WideNumber> moments_of(Preparation survey) {
  std::vector<WideNumber> moments;
  for (const Column* column : columns_by_name(survey)) {
    moments.emplace_back().add(column->count);
    moments.emplace_back().add_product(column->count, column->mean);
    moments.emplace_back().add(column->squares).add_product(column->count, column->mean, column->mean);
  }
  return moments;
}

// The large terms cancel while they are still exact, so a column of times keeps its small spread.
void take_moments(Preparation& pooled, std::span<const WideNumber> sums) {
  const std::vector<Column*> columns = columns_by_name(pooled);
  if (sums.size() != kMoments * columns.size())
    throw error(Code::protocol, "the clients' masked statistics do not fit their columns");
  for (size_t index = 0; index < columns.size(); ++index) {
    const std::span<const WideNumber> own = sums.subspan(kMoments * index);
    const double count = own[0].value();
    if (count == 0) continue;
    const auto excess_over = [&](double mean) {
      return WideNumber(own[1]).add_product(-count, mean).value();
    };
    const double rough = own[1].value() / count;
    const double mean = rough + (excess_over(rough) / count);
    const double squares =
        WideNumber(own[2]).add_product(-count, mean, mean).add(-2 * mean * excess_over(mean)).value();
    columns[index]->mean = mean;
    // Anything less is the rounding of a constant column.
    if (squares > std::ldexp(count, 20 - WideNumber::kFractionBits))
      columns[index]->deviation = std::sqrt(squares / count);
  }
}

}  // namespace baton
