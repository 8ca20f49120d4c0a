// Llama, whose form SmolLM2 has too, and Mistral, which adds a window.
#include "baton/engine/operators/operator.h"
#include "baton/engine/pretrained/decoder_blocks.h"

namespace baton {
namespace {

std::string llama_attention(DecoderBlocks& blocks, const std::string& module, const std::string& x,
                            const LlamaOptions& options, int64_t window) {
  const ModelShape& shape = blocks.shape;
  Names projections;
  for (const char letter : {'q', 'k', 'v'}) {
    const int64_t heads = letter == 'q' ? shape.heads : shape.shared_heads;
    const std::string stem = fmt::format("{}.{}_", module, letter);
    const std::string split = blocks.split_heads(
        blocks.linear(stem + "proj", x, {heads * shape.head_size, shape.width}, options.has_query_bias));
    const bool is_normalized = options.normalizes_heads && letter != 'v';
    projections.push_back(is_normalized ? blocks.rms_norm(stem + "norm", split, shape.head_size) : split);
  }
  blocks.enter(module);
  const std::string mixed = blocks.attention(
      projections, {.window = window, .dropout = blocks.probability("attention_dropout", 0)});
  return blocks.end_module(
      module, "attention",
      blocks.linear(module + ".o_proj", mixed, {shape.width, shape.heads * shape.head_size},
                    options.has_output_bias));
}

std::string gated_mlp(DecoderBlocks& blocks, const std::string& module, const std::string& x, bool has_bias) {
  const ModelShape& shape = blocks.shape;
  const std::string gate =
      blocks.linear(module + ".gate_proj", x, {shape.inner_width, shape.width}, has_bias);
  const std::string up = blocks.linear(module + ".up_proj", x, {shape.inner_width, shape.width}, has_bias);
  const std::string inner = blocks.add(kSwiGlu, {gate, up});
  return blocks.end_module(
      module, "mlp", blocks.linear(module + ".down_proj", inner, {shape.width, shape.inner_width}, has_bias));
}

}  // namespace

void read_llama_shape(DecoderBlocks& blocks, std::optional<int64_t> usual_head_size) {
  ModelConfig& config = blocks.config;
  ModelShape& shape = blocks.shape;
  if (config.text("hidden_act", "silu") != "silu") throw config.refusal("hidden_act");
  shape.vocabulary = config.count("vocab_size");
  shape.blocks = config.count("num_hidden_layers");
  shape.width = config.count("hidden_size");
  shape.inner_width = config.count("intermediate_size");
  shape.heads = config.count("num_attention_heads");
  shape.shared_heads = config.count("num_key_value_heads", shape.heads);
  shape.head_size = config.count("head_dim", usual_head_size.value_or(shape.width / shape.heads));
  shape.context = config.count("max_position_embeddings", 2048);
  shape.epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  if (shape.heads % shape.shared_heads != 0) throw config.refusal("num_key_value_heads");
  shape.rotation = read_rotation(config, shape);
}

void build_like_llama(DecoderBlocks& blocks, const LlamaOptions& options) {
  const ModelShape& shape = blocks.shape;
  const std::string embedding = "model.embed_tokens";
  std::string x =
      blocks.end_layer(embedding, "embedding", blocks.embedding(embedding, shape.vocabulary, "input"));
  for (int64_t index = 0; index < shape.blocks; ++index) {
    const std::string block = fmt::format("model.layers.{}", index);
    std::string y = blocks.rms_norm(block + ".input_layernorm", x, shape.width);
    y = llama_attention(blocks, block + ".self_attn", y, options,
                        options.windows.empty() ? 0 : options.windows[index]);
    x = blocks.add("Add", {x, y});
    y = blocks.rms_norm(block + ".post_attention_layernorm", x, shape.width);
    y = gated_mlp(blocks, block + ".mlp", y, options.has_inner_bias);
    x = blocks.end_layer(block, "block", blocks.add("Add", {x, y}));
  }
  x = blocks.end_layer("model.norm", "rms_norm", blocks.rms_norm("model.norm", x, shape.width));
  blocks.head(x, embedding, blocks.config.flag("tie_word_embeddings", false));
}

void build_llama(DecoderBlocks& blocks) {
  read_llama_shape(blocks);
  const bool has_bias = blocks.config.flag("attention_bias", false);
  build_like_llama(blocks, {.has_query_bias = has_bias,
                            .has_output_bias = has_bias,
                            .has_inner_bias = blocks.config.flag("mlp_bias", false)});
}

void build_mistral(DecoderBlocks& blocks) {
  read_llama_shape(blocks);
  const int64_t window =
      blocks.config.count("sliding_window", blocks.config.is_null("sliding_window") ? 0 : 4096);
  build_like_llama(blocks, {.windows = Ints(blocks.shape.blocks, window)});
}

}  // namespace baton
