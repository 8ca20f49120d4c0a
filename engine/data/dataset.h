// Samples held in memory as named fields, each an array with one row for each sample.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <functional>
#include "baton/engine/base/tensor.h"

namespace baton {

class Setting;

struct Field {
  std::string name;
  /// As stored. Pictures stay bytes until the graph turns them into floats in 0..1. Where only its type is
  /// known, the tensor is not defined.
  Tensor values;
  bool pictures = false;
  std::filesystem::path file;
  SourceLocation where;
  /// The device that holds its values, if they are not here.
  std::string owner;

  /// The stored type of `samples` rows.
  TensorType batch_type(int64_t samples) const;
  Tensor gather(std::span<const int64_t> rows) const;
};

struct Dataset {
  std::vector<Field> fields;

  int64_t samples() const { return fields.empty() ? 0 : fields[0].values.shape()[0]; }
  /// Null if there is none.
  const Field* find(std::string_view name) const;
};

/// Gives the file that a source names, or throws if it may not be read.
using Locate = std::function<std::filesystem::path(const std::string& name)>;

/// Reads a source such as `data.train`.
Dataset read_dataset(Setting& source, const Locate& locate, std::vector<Warning>& warnings);

/// Throws if a source was read and is empty, which only one client's of many may be.
void check_has_samples(const Dataset& data);

/// Throws unless `other` has each field of `reference`, with samples of the same type. Bytes are widened to
/// match.
void check_same_fields(const Dataset& reference, Dataset& other, const Setting& other_source);

}  // namespace baton
