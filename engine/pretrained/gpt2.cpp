// GPT-2, which has a table of positions, and stores its weights as [inputs, outputs].
#include "baton/engine/operators/operator.h"
#include "baton/engine/pretrained/decoder_blocks.h"

namespace baton {
namespace {

std::string conv_1d(DecoderBlocks& blocks, const std::string& module, const std::string& x,
                    const Shape& shape) {
  return blocks.linear(module, x, shape, /*has_bias=*/true, /*has_inputs_first=*/true);
}

std::string gpt2_attention(DecoderBlocks& blocks, const std::string& module, const std::string& x) {
  const int64_t width = blocks.shape.width;
  const std::string all = conv_1d(blocks, module + ".c_attn", x, {width, 3 * width});
  blocks.enter(module);
  Names parts;
  for (const int64_t part : {0, 1, 2})
    parts.push_back(blocks.split_heads(blocks.slice(all, -1, part * width, width)));
  DecoderBlocks::AttentionOptions options{.dropout = blocks.probability("attn_pdrop", 0.1)};
  if (!blocks.config.flag("scale_attn_weights", true)) options.scale = 1;
  const std::string y = conv_1d(blocks, module + ".c_proj", blocks.attention(parts, options), {width, width});
  return blocks.end_module(module, "attention", blocks.dropout(y, blocks.probability("resid_pdrop", 0.1)));
}

std::string gpt2_mlp(DecoderBlocks& blocks, const std::string& module, const std::string& x) {
  const ModelShape& shape = blocks.shape;
  const std::string activation = blocks.config.text("activation_function", "gelu_new");
  if (activation != "gelu_new" && activation != "gelu_pytorch_tanh" && activation != "gelu")
    throw blocks.config.refusal("activation_function");
  std::string y = conv_1d(blocks, module + ".c_fc", x, {shape.width, shape.inner_width});
  y = blocks.add("Gelu", {y}, {{"approximate", std::string(activation == "gelu" ? "none" : "tanh")}});
  y = conv_1d(blocks, module + ".c_proj", y, {shape.inner_width, shape.width});
  return blocks.end_module(module, "mlp", blocks.dropout(y, blocks.probability("resid_pdrop", 0.1)));
}

}  // namespace

void build_gpt2(DecoderBlocks& blocks) {
  ModelConfig& config = blocks.config;
  ModelShape& shape = blocks.shape;
  shape.vocabulary = config.count("vocab_size", 50257);
  shape.blocks = config.count("n_layer", 12);
  shape.width = config.count("n_embd", 768);
  shape.inner_width = config.count("n_inner", 4 * shape.width);
  shape.heads = shape.shared_heads = config.count("n_head", 12);
  shape.head_size = shape.width / shape.heads;
  shape.context = config.count("n_positions", 1024);
  shape.epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5));
  if (shape.width % shape.heads != 0) throw config.refusal("n_head");

  const std::string embedding = "transformer.wte";
  std::string x = blocks.embedding(embedding, shape.vocabulary, "input");
  x = blocks.add("Add",
                 {x, blocks.embedding("transformer.wpe", shape.context, blocks.add(kPositions, {"input"}))});
  x = blocks.end_layer("transformer.drop", "embedding",
                       blocks.dropout(x, blocks.probability("embd_pdrop", 0.1)));
  for (int64_t index = 0; index < shape.blocks; ++index) {
    const std::string block = fmt::format("transformer.h.{}", index);
    x = blocks.add("Add",
                   {x, gpt2_attention(blocks, block + ".attn", blocks.layer_norm(block + ".ln_1", x))});
    x = blocks.add("Add", {x, gpt2_mlp(blocks, block + ".mlp", blocks.layer_norm(block + ".ln_2", x))});
    blocks.end_layer(block, "block", x);
  }
  x = blocks.end_layer("transformer.ln_f", "layer_norm", blocks.layer_norm("transformer.ln_f", x));
  blocks.head(x, embedding, config.flag("tie_word_embeddings", true));
}

}  // namespace baton
