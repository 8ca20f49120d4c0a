// Draws a detector's boxes on a picture.
#pragma once

#include "baton/engine/samples/picture_steps.h"

namespace baton {

struct DrawnBox {
  int64_t label = 0;
  std::string name;
  double score = 0;
  Edges edges{};
};

/// A small picture is enlarged, so that the names fit. A name that is not ASCII is shown as its number.
Picture with_boxes(Picture picture, const std::vector<DrawnBox>& boxes);

}  // namespace baton
