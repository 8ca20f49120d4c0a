// Qwen2, which is Llama with biases before attention, and Qwen3, which normalises each head there instead.
#include "baton/engine/pretrained/decoder_blocks.h"

namespace baton {
namespace {

Ints qwen_windows(ModelConfig& config, int64_t blocks) {
  const bool slides = config.flag("use_sliding_window", false) && !config.is_null("sliding_window");
  const int64_t window = slides ? config.count("sliding_window", 4096) : 0;
  const Names types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != blocks) throw config.refusal("layer_types");
  const double first_sliding = config.number("max_window_layers", 28);
  Ints windows;
  for (int64_t block = 0; block < blocks; ++block) {
    if (types.empty()) {
      windows.push_back(static_cast<double>(block) >= first_sliding ? window : 0);
    } else if (types[block] == "full_attention" || (types[block] == "sliding_attention" && slides)) {
      windows.push_back(types[block] == "full_attention" ? 0 : window);
    } else {
      throw config.refusal("layer_types");
    }
  }
  return windows;
}

}  // namespace

void build_qwen2(DecoderBlocks& blocks) {
  read_llama_shape(blocks);
  build_like_llama(blocks,
                   {.has_query_bias = true, .windows = qwen_windows(blocks.config, blocks.shape.blocks)});
}

void build_qwen3(DecoderBlocks& blocks) {
  read_llama_shape(blocks, 128);
  const bool has_bias = blocks.config.flag("attention_bias", false);
  build_like_llama(blocks, {.has_query_bias = has_bias,
                            .has_output_bias = has_bias,
                            .normalizes_heads = true,
                            .windows = qwen_windows(blocks.config, blocks.shape.blocks)});
}

}  // namespace baton
