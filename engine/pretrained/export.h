// Writing a pretrained model, after training, for other programs. Weights are read and written a block at a
// time.
#pragma once

#include "baton/engine/pretrained/decoder.h"
#include "baton/engine/pretrained/encoder.h"

namespace baton {

/// A model that open_decoder() has made, after training.
struct TrainedDecoder {
  Model model;
  ModelShape shape;
  /// Where its config.json is.
  std::filesystem::path folder;
  /// The text of the ChatFormat with which it was trained.
  std::string chat_format;
  /// Its name on the hub and the commit, or else the folder and nothing.
  std::string name;
  std::string revision;
  /// As open_decoder() took them.
  Ints kept_blocks;
};

/// A model that open_encoder() has made, after training.
struct TrainedEncoder {
  Model model;
  /// Where its config.json is.
  std::filesystem::path folder;
  Ints kept_blocks;
  /// One for each output.
  Names classes;
  /// As transformers' `problem_type`. Empty for a single logit that says yes or no.
  std::string problem;
  /// For sentences: the text of the ChatFormat, and the most tokens of a row.
  std::string chat_format;
  int64_t most_tokens = 0;
  /// For pictures.
  std::optional<PicturePreparation> pictures;
};

// A folder must be empty, or hold an earlier export of the same kind.

/// The adapters alone, as a folder that PEFT loads. Throws if training has changed any other weight.
void export_peft(const TrainedDecoder& decoder, const std::filesystem::path& folder);
/// With the adapters merged, as a folder that transformers loads. The weights are float32.
void export_transformers(const TrainedDecoder& decoder, const std::filesystem::path& folder);
void export_transformers(const TrainedEncoder& encoder, const std::filesystem::path& folder);
/// Likewise merged, as one file for llama.cpp. The matrices are float16.
void export_gguf(const TrainedDecoder& decoder, const std::filesystem::path& file);

}  // namespace baton
