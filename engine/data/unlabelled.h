// Training data with few labels, or none.
#pragma once

#include "baton/engine/data/reading.h"

namespace baton {

/// Keeps the labels of as many samples as `count` says, chosen by the seed, and drops the others'.
void keep_labels(Dataset& data, const Setting& count, uint64_t seed);

/// Appends samples without a label. `files` is the file or folder of their `input`, or maps each field but
/// the label to its file.
void add_unlabelled(Dataset& data, Setting& files, Reading& reading);

/// If only the test data has labels, gives the training data that field, with none.
void match_label_field(Dataset& data, const Dataset& test);

}  // namespace baton
