// A model from a Hugging Face folder. Only its JSON and safetensors files are read, so no code of the
// folder's is ever run.
#pragma once

#include <filesystem>

#include "baton/engine/model/model.h"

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

struct ModelShape {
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

struct PretrainedModel {
  /// Its one input is `input`. Its weights have transformers' names, and refer to their files. Its layers are
  /// transformers' modules.
  Model model;
  ModelShape shape;
  /// The embeddings and the head.
  std::set<std::string> outer_weights;
  /// Those of the head that its files do not have.
  std::set<std::string> new_weights;
  /// The keys of config.json that were not understood, and do not look as if they mattered.
  Names unknown_keys;
};

/// The tensors of the folder's safetensors files. With `kept_blocks`, it has only those blocks, numbered anew
/// from 0.
TensorMap open_stored_weights(const std::filesystem::path& folder, const Ints& kept_blocks = {});

/// How many blocks those files have.
int64_t count_blocks(const std::filesystem::path& folder);

}  // namespace baton
