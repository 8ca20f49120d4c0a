// Writing a trained decoder for other programs. Weights are read and written a block at a time.
#pragma once

#include "baton/engine/pretrained/decoder.h"

namespace baton {

/// A model that open_decoder() has made, after training.
struct TrainedDecoder {
  Model model;
  DecoderShape shape;
  /// Where its config.json is, and where its tokenizer's files are.
  std::filesystem::path folder;
  std::filesystem::path tokenizer_folder;
  /// Its name on the hub and the commit, or else the folder and nothing.
  std::string name;
  std::string revision;
};

/// The adapters alone, as a folder that PEFT loads. Throws if training has changed any other weight.
void export_peft(const TrainedDecoder& decoder, const std::filesystem::path& folder);
/// With the adapters merged, as a folder that transformers loads. The weights are float32.
void export_transformers(const TrainedDecoder& decoder, const std::filesystem::path& folder);
/// Likewise merged, as one file for llama.cpp. The matrices are float16.
void export_gguf(const TrainedDecoder& decoder, const std::filesystem::path& file);

}  // namespace baton
