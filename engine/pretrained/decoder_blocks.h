// The parts that the families of decoders share.
#pragma once

#include "baton/engine/pretrained/module_blocks.h"

namespace baton {

class DecoderBlocks : public ModuleBlocks {
 public:
  struct AttentionOptions {
    /// 0 if a token sees all before it.
    int64_t window = 0;
    double dropout = 0;
    /// By default one over the root of a head's size.
    std::optional<double> scale;
  };

  using ModuleBlocks::ModuleBlocks;

  std::string rms_norm(const std::string& module, const std::string& x, int64_t width);
  std::string attention(const Names& query_key_value, const AttentionOptions& options);
  /// Ends the model. `embedding` is the module whose weight it may share.
  void head(const std::string& x, const std::string& embedding, bool is_tied);
};

/// What differs among Llama, Mistral and the Qwens.
struct LlamaOptions {
  bool has_query_bias = false;
  bool has_output_bias = false;
  bool has_inner_bias = false;
  bool normalizes_heads = false;
  /// For each block; empty if none has a window.
  Ints windows;
};
/// Reads the shape that they all state alike.
void read_llama_shape(DecoderBlocks& blocks, std::optional<int64_t> usual_head_size = {});
void build_like_llama(DecoderBlocks& blocks, const LlamaOptions& options);
Rotation read_rotation(ModelConfig& config, const ModelShape& shape);

// The families.
void build_llama(DecoderBlocks& blocks);
void build_mistral(DecoderBlocks& blocks);
void build_qwen2(DecoderBlocks& blocks);
void build_qwen3(DecoderBlocks& blocks);
void build_gpt2(DecoderBlocks& blocks);

}  // namespace baton
