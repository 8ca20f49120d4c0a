#include "baton/engine/primitives/boxes.h"

#include "baton/engine/primitives/families.h"

namespace baton {
namespace {

const Shape& detector_shape(const Signature& node) {
  node.require_floats();
  const Shape& shape = node.shape(0);
  if (shape.size() == 3 && shape[1] > 0 && shape[2] > kPriorTail + 1) return shape;
  throw error(Code::shape, "a detector's output is [batch, priors, classes + 9], but this is {}",
              to_string(shape))
      .hint("end the model with an 'ssd' layer");
}

// Inputs: a detector's output, and the true boxes. For each prior it gives the class, from 1, with 0 for the
// background and -1 to ignore it; the offsets; and 1 over the picture's number of positive priors.
Types infer_target(const Signature& node) {
  const Shape& shape = detector_shape(node);
  const Shape& boxes = node.shape(1);
  if (boxes.size() != 3 || boxes[0] != shape[0] || boxes[2] != kBoxWidth)
    throw error(Code::shape, "the boxes must be [{}, any number, {}], but are {}", shape[0], kBoxWidth,
                to_string(boxes));
  return {
      {DType::i64, {shape[0], shape[1]}}, {DType::f32, {shape[0], shape[1], 4}}, {DType::f32, {shape[0], 1}}};
}

// The best `most` boxes that suppression leaves, best first.
Types infer_detection(const Signature& node) {
  return {{DType::f32, {detector_shape(node)[0], node.attributes.integer("most"), kBoxWidth}}};
}

}  // namespace

std::vector<Primitive> box_primitives() {
  return {{"MultiboxTarget", 2, 2, infer_target, no_gradient},
          {"MultiboxDetection", 1, 1, infer_detection, no_gradient}};
}

std::vector<float> prior_boxes(const PriorGrid& grid) {
  const auto height = static_cast<double>(grid.height);
  const auto width = static_cast<double>(grid.width);
  std::vector<float> edges;
  for (int64_t cell = 0; cell < grid.height * grid.width; ++cell) {
    const int64_t row = cell / grid.width;
    const double y = (static_cast<double>(row) + 0.5) * (grid.steps[0] > 0 ? grid.steps[0] : 1 / height);
    const double x =
        (static_cast<double>(cell % grid.width) + 0.5) * (grid.steps[1] > 0 ? grid.steps[1] : 1 / width);
    const auto add = [&](double size, double ratio) {
      const double across = size * height / width * std::sqrt(ratio) / 2;
      const double down = size / std::sqrt(ratio) / 2;
      for (const double edge : {x - across, y - down, x + across, y + down})
        edges.push_back(static_cast<float>(grid.clips ? std::clamp(edge, 0.0, 1.0) : edge));
    };
    for (const double size : grid.sizes) add(size, grid.ratios[0]);
    for (const double ratio : std::span(grid.ratios).subspan(1)) add(grid.sizes[0], ratio);
  }
  return edges;
}

}  // namespace baton
