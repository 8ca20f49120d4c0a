// A model's first output as rows of a table, with the names of its classes.
#pragma once

#include <span>

#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"

namespace baton {

struct AnswerForm {
  /// As in a model's card. Not "boxes".
  std::string task;
  /// May be empty, or too few.
  Names classes;
  bool has_several_labels = false;

  /// Its number, for a class without a name.
  std::string class_name(int64_t label) const;
  /// How many values each sample has. Throws if the output makes no table.
  int64_t width_of(const Tensor& output) const;
  Names header(int64_t width) const;
  Names row(const std::string& sample, std::span<const float> values) const;
};

}  // namespace baton
