// What happens to a field between its file and the model. Picture files, and whatever leads up to a random
// transform, are transformed where they are read (picture_steps.h). The rest is part of the graph, so it runs
// on the device.
#pragma once

#include "baton/engine/graph/builder.h"
#include "baton/engine/samples/dataset.h"

namespace baton {

struct Transform {
  /// An ONNX operator whose first input is the field. An operand that is not defined is left out.
  struct Step {
    std::string type;
    std::vector<Tensor> operands;
    Attributes attributes;
  };

  std::string name;
  std::string field;
  /// What it does in the graph, and so in an export too. None if the field comes with it applied.
  std::vector<Step> steps;
  bool is_random = false;
};
using Transforms = std::vector<Transform>;

/// Whether it is a data block whose `input` comes from picture files.
bool reads_picture_files(Setting& holder);

/// By field: those of a data block's `transforms` that run where it is read.
std::map<std::string, PictureSteps> read_picture_steps(Setting& block);

/// Reads the `transforms` of a data block or of a model.
Transforms read_transforms(Setting& holder, const Dataset& data);

/// The field as a model or a loss sees it, from `stored` rows of it.
Value prepare_field(const Value& stored, const Field& field, const Transforms& transforms);

}  // namespace baton
