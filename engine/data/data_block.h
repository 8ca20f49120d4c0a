// A `data` block's samples, read wherever the block lives: by the orchestrator, or by its owner.
#pragma once

#include "baton/engine/data/reading.h"

namespace baton {

using DataBlock = BySource<Dataset>;

/// The keys of a block that say what to read.
const Names& reading_keys();

/// `inputs: {FIELD: FILE}` as the test source gives new samples without labels, prepared as the training data
/// is. `given` is as in Reading.
DataBlock read_data_block(Setting& block, const DataAccess& access, uint64_t seed,
                          const Preparation& given = {});

/// The fields whose encoding the block's training files decide: a table's, classes and characters.
Names learned_fields(Setting& block);
/// What the training files say of those of them that are not `given`.
Preparation survey_data_block(Setting& block, const DataAccess& access, uint64_t seed,
                              const Preparation& given);
/// The fields that the block's training source has.
Names fields_of_block(Setting& block);

/// What the block itself says of how a field is made, which is all that is known where its files are not.
Encoding stated_encoding(Setting& block, const std::string& field);

}  // namespace baton
