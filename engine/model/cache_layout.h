// Where each sample's cached targets lie in one block of bytes. Rows of tokens are stored without their
// padding.
#pragma once

#include "baton/engine/model/objective.h"

namespace baton {

struct CacheLayout {
  /// One tensor of the targets.
  struct Column {
    /// Of one sample, at the full width of its row.
    TensorType row;
    /// Its second axis is that of the tokens.
    bool has_steps = false;
    size_t offset = 0;
  };

  struct Place {
    size_t offset = 0;
    size_t bytes = 0;
  };

  /// For the training data, and the terms that are cached.
  explicit CacheLayout(const Objective& objective);

  Place place_of(const Column& column, int64_t sample) const;

  /// By the name of the graph's input.
  std::map<std::string, Column> columns;
  /// For rows of tokens: how many lie before each sample, and at the end how many there are.
  Ints tokens_before = {0};
  size_t bytes = 0;
};

}  // namespace baton
