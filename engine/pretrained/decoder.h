// Language models from a Hugging Face folder.
#pragma once

#include "baton/engine/pretrained/pretrained_model.h"
#include "baton/engine/samples/dataset.h"

namespace baton {

/// From `input` [batch, steps] to logits [batch, steps, vocabulary]. Throws, naming it, for a family or a
/// setting that is not supported.
PretrainedModel open_decoder(const std::filesystem::path& folder, const Ints& kept_blocks = {});
/// Only the check of the family, which needs no weights.
void check_decoder_family(const std::filesystem::path& config_file);

/// Gives the model a second input, kPositionField. Several samples can then share a row.
void take_positions(Model& model);
/// Takes it away again.
void drop_positions(Model& model);
/// As take_positions(), and each attention keeps the keys and values of so many positions from one call to
/// the next.
void keep_keys_and_values(Model& model, int64_t positions);
/// Whether it is made of the blocks that these need.
bool is_decoder(const Model& model);
/// Whether it also ends in its own head, and so can write text.
bool is_whole_decoder(const Model& model);

}  // namespace baton
