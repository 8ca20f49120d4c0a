// Language models from a Hugging Face folder. Only config.json and the safetensors files are read, so no code
// of the folder's is ever run.
#pragma once

#include <filesystem>

#include "baton/engine/model/model.h"
#include "baton/engine/samples/dataset.h"

namespace baton {

/// Rotary positions, and how they are stretched for long texts.
struct Rotation {
  enum class Scaling : uint8_t { none, linear, llama3, yarn };

  double base = 0;
  Scaling scaling = Scaling::none;
  /// For each pair of a head's values: the angle from one position to the next, before and after scaling.
  std::vector<float> plain_frequencies;
  std::vector<float> frequencies;
  /// What the cosines and sines are multiplied by.
  float magnitude = 1;
};

struct DecoderShape {
  /// As `model_type` has it.
  std::string family;
  int64_t vocabulary = 0;
  int64_t blocks = 0;
  int64_t width = 0;
  int64_t inner_width = 0;
  int64_t heads = 0;
  int64_t shared_heads = 0;
  int64_t head_size = 0;
  /// The longest text that it was trained on.
  int64_t context = 0;
  /// The shortest window of any block's attention, or 0 if all see everything.
  int64_t window = 0;
  float epsilon = 0;
  /// Without frequencies, the model has a table of positions, and `context` is a limit.
  Rotation rotation;
};

struct Decoder {
  /// From `input` [batch, steps] to logits [batch, steps, vocabulary]. Its weights have transformers' names,
  /// and refer to their files. Its layers are transformers' modules.
  Model model;
  DecoderShape shape;
  /// The embeddings and the head.
  std::set<std::string> outer_weights;
  /// The keys of config.json that were not understood, and do not look as if they mattered.
  Names unknown_keys;
};

/// Throws, naming it, for a family or a setting that is not supported.
Decoder open_decoder(const std::filesystem::path& folder);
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

}  // namespace baton
