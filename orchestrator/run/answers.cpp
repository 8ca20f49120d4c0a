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

/// The boxes' edges are in the picture's own pixels if its size is known, and else from 0 to 1.
std::vector<DrawnBox> boxes_of(const AnswerForm& form, const NewSamples& samples, int64_t row,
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
    boxes.push_back({.label = label, .name = form.class_name(label), .score = score, .edges = edges});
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

}  // namespace

Tensor condensed(const ModelCard& card, const Tensor& output) {
  if (card.task != "boxes") return output.cast(DType::f32);
  return evaluate(find_primitive("MultiboxDetection"), detection_attributes(), {output})[0];
}

std::vector<Names> write_answers(const PredictionOptions& options, const ModelCard& card,
                                 const NewSamples& samples, const Tensor& output) {
  const AnswerForm form = card.answer_form();
  const int64_t width = form.width_of(output);
  const Names of_boxes = {"sample", "label", "probability", "xmin", "ymin", "xmax", "ymax"};
  std::vector<Names> rows = {card.task == "boxes" ? of_boxes : form.header(width)};
  for (int64_t row = 0; row < output.shape()[0]; ++row) {
    const std::string name = samples.names.empty() ? std::to_string(row) : samples.names.at(row);
    const auto values = output.rows(row, 1).values<float>();
    if (card.task == "boxes") {
      const std::vector<DrawnBox> boxes = boxes_of(form, samples, row, values, options.least_score);
      // Edges from 0 to 1 need more digits than pixels do.
      const int digits = samples.sizes.empty() ? 5 : 2;
      for (const DrawnBox& box : boxes) {
        rows.push_back({name, box.name, fmt::format("{:.4f}", box.score)});
        for (const double edge : box.edges) rows.back().push_back(fmt::format("{:.{}f}", edge, digits));
      }
      if (!options.drawings.empty()) draw(options, samples, row, boxes);
    } else {
      rows.push_back(form.row(name, values));
    }
  }

  std::string text;
  for (const Names& row : rows) text += csv_line(row);
  write_text_file(options.output, text);
  return rows;
}

}  // namespace baton
