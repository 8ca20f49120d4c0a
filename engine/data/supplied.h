// Samples that come from the program which starts a run, as they are needed, and not from files.
#pragma once

#include "baton/engine/samples/dataset.h"

namespace baton {

struct SuppliedSamples {
  int64_t count = 0;
  /// The type of each field, for one sample and without the batch's axis.
  std::vector<std::pair<std::string, TensorType>> fields;
  /// Fills a tensor for each field, in their order, with a row for each sample. Whatever is random about a
  /// sample must follow from its seed, which differs between samples and epochs. Any thread may call it, and
  /// it may throw.
  std::function<void(std::span<const int64_t> samples, std::span<const uint64_t> seeds,
                     std::span<const Tensor> values)>
      load;
};

/// By the name that a source's key `supplied` gives.
using Supplies = std::map<std::string, SuppliedSamples>;

/// Loads a few samples, which stand for all in the checksum. `name` is for errors.
Dataset supplied_dataset(const std::string& name, const SuppliedSamples& samples,
                         const SourceLocation& where);

}  // namespace baton
