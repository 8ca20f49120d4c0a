#include "baton/orchestrator/run/answers.h"

#include <fmt/ranges.h>
#include <algorithm>
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/data/tables/table_file.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/graph/evaluate.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/losses/detection.h"
#include "baton/engine/primitives/boxes.h"
#include "baton/orchestrator/run/drawing.h"

namespace baton {
namespace {

std::string class_name(const ModelCard& card, int64_t label) {
  return label < std::ssize(card.classes) ? card.classes[label] : std::to_string(label);
}

Names best_class(const ModelCard& card, std::span<const float> scores) {
  int64_t label = std::ranges::max_element(scores) - scores.begin();
  double probability = scores[label];
  if (card.task == "classes" && scores.size() == 1) {
    // A single logit is a binary classifier's, and its sigmoid is the probability of class 1.
    label = scores[0] > 0 ? 1 : 0;
    probability = 1 / (1 + std::exp(-std::abs(scores[0])));
  } else if (scores.size() == 1) {
    label = scores[0] > 0.5 ? 1 : 0;
    probability = std::max(scores[0], 1 - scores[0]);
  } else if (card.task == "classes") {
    // The softmax of the largest logit.
    double sum = 0;
    for (const float score : scores) sum += std::exp(score - scores[label]);
    probability = 1 / sum;
  }
  return {class_name(card, label), fmt::format("{:.4f}", probability)};
}

/// The boxes' edges are in the picture's own pixels if its size is known, and else from 0 to 1.
std::vector<DrawnBox> boxes_of(const ModelCard& card, const NewSamples& samples, int64_t row,
                               std::span<const float> found, double least_score) {
  std::vector<DrawnBox> boxes;
  for (size_t at = 0; at < found.size(); at += kBoxWidth) {
    const float score = found[at + 1];
    // The boxes come best first.
    const bool is_good_enough = score >= least_score;
    if (!is_good_enough) break;
    const auto label = static_cast<int64_t>(found[at]);
    Edges edges = {found[at + 2], found[at + 3], found[at + 4], found[at + 5]};
    if (!samples.sizes.empty())
      edges = choose_view(samples.field.encoding.steps, samples.sizes[row]).to_source(edges);
    boxes.push_back({.label = label, .name = class_name(card, label), .score = score, .edges = edges});
  }
  return boxes;
}

void draw(const PredictionOptions& options, const NewSamples& samples, int64_t row,
          const std::vector<DrawnBox>& boxes) {
  const std::filesystem::path file = options.drawings / (samples.names[row] + ".boxes.png");
  make_folder(file.parent_path());
  Picture picture = decode_picture(read_text_file(samples.files[row], UINT32_MAX), INT64_MAX).picture;
  write_png(file, with_boxes(std::move(picture), boxes));
}

Names header_for(const ModelCard& card, int64_t width) {
  if (card.task == "boxes") return {"sample", "label", "probability", "xmin", "ymin", "xmax", "ymax"};
  if (card.task != "values" && card.task != "labels") return {"sample", "label", "probability"};
  Names header = {"sample"};
  if (card.has_several_labels && std::ssize(card.classes) == width) {
    header.insert(header.end(), card.classes.begin(), card.classes.end());
    return header;
  }
  for (int64_t column = 0; column < width; ++column)
    header.push_back(width == 1 ? "value" : fmt::format("value_{}", column));
  return header;
}

}  // namespace

Tensor condensed(const ModelCard& card, const Tensor& output) {
  if (card.task != "boxes") return output.cast(DType::f32);
  return evaluate(find_primitive("MultiboxDetection"), detection_attributes(), {output})[0];
}

std::vector<Names> write_answers(const PredictionOptions& options, const ModelCard& card,
                                 const NewSamples& samples, const Tensor& output) {
  constexpr int64_t kMostColumns = 16'000;
  const int64_t width = output.shape().empty() || output.elements() == 0 ? 0 : output.rows(0, 1).elements();
  if (width == 0 || (card.task == "values" && width > kMostColumns))
    throw error(Code::shape, "the output is {}, which makes no table", to_string(output.shape()))
        .hint("write it to a .npy file");

  std::vector<Names> rows = {header_for(card, width)};
  for (int64_t row = 0; row < output.shape()[0]; ++row) {
    const std::string name = samples.names.empty() ? std::to_string(row) : samples.names.at(row);
    const auto values = output.rows(row, 1).values<float>();
    if (card.task == "boxes") {
      const std::vector<DrawnBox> boxes = boxes_of(card, samples, row, values, options.least_score);
      // Edges from 0 to 1 need more digits than pixels do.
      const int digits = samples.sizes.empty() ? 5 : 2;
      for (const DrawnBox& box : boxes) {
        rows.push_back({name, box.name, fmt::format("{:.4f}", box.score)});
        for (const double edge : box.edges) rows.back().push_back(fmt::format("{:.{}f}", edge, digits));
      }
      if (!options.drawings.empty()) draw(options, samples, row, boxes);
    } else if (card.task == "labels") {
      rows.push_back({name});
      for (const float logit : values)
        rows.back().push_back(fmt::format("{:.4f}", 1 / (1 + std::exp(-logit))));
    } else if (card.task == "values") {
      rows.push_back({name});
      for (const float value : values) rows.back().push_back(fmt::format("{}", value));
    } else {
      rows.push_back(best_class(card, values));
      rows.back().insert(rows.back().begin(), name);
    }
  }

  std::string text;
  for (Names row : rows) {
    std::ranges::transform(row, row.begin(), text_cell);
    text += fmt::format("{}\n", fmt::join(row, ","));
  }
  write_text_file(options.output, text);
  return rows;
}

}  // namespace baton
