// A `data` block's samples, read wherever the block lives: by the orchestrator, or by its owner.
#pragma once

#include "baton/engine/data/reading.h"

namespace baton {

using DataBlock = BySource<Dataset>;

/// The keys of a block that say what to read.
const Names& reading_keys();

/// `inputs: {FIELD: FILE}` as the test source gives new samples without labels, prepared as the training data
/// is.
DataBlock read_data_block(Setting& block, const DataAccess& access, uint64_t seed);

/// What the block itself says of how a field is made, which is all that is known where its files are not.
Encoding stated_encoding(Setting& block, const std::string& field);

/// A hash of each sample's id, by which the parties of a vertical split match their rows. Throws, with the
/// count, if ids repeat.
std::vector<uint64_t> hashed_ids(const Dataset& data, const std::string& field);

}  // namespace baton
