// Classifiers of sentences and pictures from a Hugging Face folder.
#pragma once

#include "baton/engine/pretrained/pretrained_model.h"
#include "baton/engine/samples/picture_steps.h"

namespace baton {

/// What must be known of an encoder before it is built. It needs no weights.
struct EncoderOutline {
  bool takes_pictures = false;
  /// Those of the classifier that its files have. 0 if they have none.
  int64_t outputs = 0;
  /// Empty if they have only numbers.
  Names classes;
  bool has_several_labels = false;
};

/// How pictures were prepared in its training, from its preprocessor_config.json.
struct PicturePreparation {
  Extent resized;
  /// Only the shorter side gets that size, and the picture keeps its shape.
  bool keeps_shape = false;
  /// Of the centre, after that. Nothing if it is not cropped.
  std::optional<Extent> cropped;
  /// For pixels from 0 to 1.
  std::vector<double> mean;
  std::vector<double> deviation;
};

struct EncoderOptions {
  /// Empty for all.
  Ints kept_blocks;
  int64_t outputs = 2;
  /// The rows of the stored classifier, in the order in which they are wanted. Empty for a new classifier.
  Ints stored_rows;
  /// For the weights that are new.
  uint64_t seed = 0;
  /// The tokens that fill up a row, and that end the first text of a pair, if the data's tokenizer has them.
  std::optional<int64_t> padding_id;
  std::optional<int64_t> separator_id;
  Extent picture;
};

/// As `model_type` has them.
Names encoder_families();

/// Nothing unless the folder's config.json is that of an encoder.
std::optional<EncoderOutline> outline_encoder(const std::filesystem::path& folder);
PicturePreparation read_picture_preparation(const std::filesystem::path& folder);

/// From `input` to logits [batch, outputs], in ONNX's own operators. The input is pictures, or rows of
/// tokens, from which the model works out what is padding, and which text of a pair each token belongs to.
/// Throws, naming it, for a setting that is not supported.
PretrainedModel open_encoder(const std::filesystem::path& folder, const EncoderOptions& options);

/// The class with which transformers opens such a model.
std::string encoder_architecture(const std::string& family);

}  // namespace baton
