// A `data` block's training and test samples, read wherever the block lives: by the orchestrator, or by its
// owner.
#pragma once

#include "baton/engine/data/dataset.h"

namespace baton {

struct DataBlock {
  Dataset train;
  Dataset test;
};

/// Reads `train`, `test`, `labelled` and `unlabelled`.
DataBlock read_data_block(Setting& block, const Locate& locate, uint64_t seed,
                          std::vector<Warning>& warnings);

/// A hash of each sample's id, by which the parties of a vertical split match their rows. Throws, with the
/// count, if ids repeat.
std::vector<uint64_t> hashed_ids(const Dataset& data, const std::string& field);

}  // namespace baton
