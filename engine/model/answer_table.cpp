#include "baton/engine/model/answer_table.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

Names best_class(const AnswerForm& form, std::span<const float> scores) {
  int64_t label = std::ranges::max_element(scores) - scores.begin();
  double probability = scores[label];
  if (form.task == "classes" && scores.size() == 1) {
    // A single logit is a binary classifier's, and its sigmoid is the probability of class 1.
    label = scores[0] > 0 ? 1 : 0;
    probability = 1 / (1 + std::exp(-std::abs(scores[0])));
  } else if (scores.size() == 1) {
    label = scores[0] > 0.5 ? 1 : 0;
    probability = std::max(scores[0], 1 - scores[0]);
  } else if (form.task == "classes") {
    // The softmax of the largest logit.
    double sum = 0;
    for (const float score : scores) sum += std::exp(score - scores[label]);
    probability = 1 / sum;
  }
  return {form.class_name(label), fmt::format("{:.4f}", probability)};
}

}  // namespace

std::string AnswerForm::class_name(int64_t label) const {
  return label < std::ssize(classes) ? classes[label] : std::to_string(label);
}

int64_t AnswerForm::width_of(const Tensor& output) const {
  constexpr int64_t kMostColumns = 16'000;
  const int64_t width = output.shape().empty() || output.elements() == 0 ? 0 : output.rows(0, 1).elements();
  if (width > 0 && (task != "values" || width <= kMostColumns)) return width;
  throw error(Code::shape, "the output is {}, which makes no table", to_string(output.shape()))
      .hint("write it to a .npy file");
}

Names AnswerForm::header(int64_t width) const {
  if (task != "values" && task != "labels") return {"sample", "label", "probability"};
  Names cells = {"sample"};
  if (has_several_labels && std::ssize(classes) == width) {
    cells.insert(cells.end(), classes.begin(), classes.end());
    return cells;
  }
  for (int64_t column = 0; column < width; ++column)
    cells.push_back(width == 1 ? "value" : fmt::format("value_{}", column));
  return cells;
}

Names AnswerForm::row(const std::string& sample, std::span<const float> values) const {
  Names cells = {sample};
  if (task == "labels") {
    for (const float logit : values) cells.push_back(fmt::format("{:.4f}", 1 / (1 + std::exp(-logit))));
  } else if (task == "values") {
    for (const float value : values) cells.push_back(fmt::format("{}", value));
  } else {
    std::ranges::copy(best_class(*this, values), std::back_inserter(cells));
  }
  return cells;
}

}  // namespace baton
