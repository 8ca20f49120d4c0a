// BERT, RoBERTa, which counts its positions otherwise and has another head, and DistilBERT, which has other
// names and does not tell the texts of a pair apart.
#include "baton/engine/operators/operator.h"
#include "baton/engine/pretrained/encoder_blocks.h"

namespace baton {
namespace {

struct EmbeddedText {
  std::string hidden;
  /// Only this crosses a cut with the activations, so that later blocks need not see the tokens.
  std::string mask;
};

struct TextEmbeddings {
  std::string module;
  int64_t first_position = 0;
  /// 0 if it has no table for the sides of a pair.
  int64_t sides = 0;
  double dropped = 0;
};

std::string whole_number(EncoderBlocks& blocks, int64_t value) {
  return blocks.constant(Tensor::integers({}, {value}));
}

std::string as_numbers(EncoderBlocks& blocks, const std::string& flags) {
  return blocks.add("Cast", {flags}, {{"to", onnx_type(DType::i64)}});
}

/// For each token, how many before it in its row have the flag.
std::string count_before(EncoderBlocks& blocks, const std::string& flags) {
  return blocks.add("CumSum", {as_numbers(blocks, flags), whole_number(blocks, 1)},
                    {{"exclusive", int64_t{1}}});
}

/// 1 for the tokens after the first separator.
std::string sides_of_tokens(EncoderBlocks& blocks, int64_t sides) {
  const int64_t separator = sides > 1 ? blocks.options.separator_id.value_or(-1) : -1;
  const std::string earlier =
      count_before(blocks, blocks.add("Equal", {"input", whole_number(blocks, separator)}));
  return as_numbers(blocks, blocks.add("Greater", {earlier, whole_number(blocks, 0)}));
}

EmbeddedText embed_text(EncoderBlocks& blocks, const TextEmbeddings& text) {
  ModelShape& shape = blocks.shape;
  blocks.declare_input({DType::i64, Shape{-1, -1}, {"batch", "steps"}});
  shape.vocabulary = blocks.config.count("vocab_size", 30522);
  const int64_t positions = blocks.config.count("max_position_embeddings", 512);
  shape.context = positions - text.first_position;
  const int64_t padding =
      blocks.options.padding_id.value_or(static_cast<int64_t>(blocks.config.number("pad_token_id", 0)));

  std::string x = blocks.embedding(text.module + ".word_embeddings", shape.vocabulary, "input");
  if (text.sides > 0)
    x = blocks.add("Add", {x, blocks.embedding(text.module + ".token_type_embeddings", text.sides,
                                               sides_of_tokens(blocks, text.sides))});
  const std::string counts =
      blocks.add("Not", {blocks.add("Equal", {"input", whole_number(blocks, padding)})});
  const std::string places =
      blocks.add("Add", {count_before(blocks, counts), whole_number(blocks, text.first_position)});
  x = blocks.add("Add", {x, blocks.embedding(text.module + ".position_embeddings", positions, places)});
  const std::string mask = blocks.add("Unsqueeze", {counts, blocks.integers({1, 2})});
  x = blocks.dropout(blocks.layer_norm(text.module + ".LayerNorm", x), text.dropped);
  return {.hidden = blocks.end_layer(text.module, "embedding", x), .mask = mask};
}

/// Returns the first token's features, and the dropout of the head.
std::pair<std::string, double> build_like_bert(EncoderBlocks& blocks, const std::string& root,
                                               int64_t first_position) {
  ModelConfig& config = blocks.config;
  if (config.text("position_embedding_type", "absolute") != "absolute")
    throw config.refusal("position_embedding_type");
  blocks.read_shape(768, 1e-12);
  const double dropped = blocks.probability("hidden_dropout_prob", 0.1);
  auto [x, mask] = embed_text(blocks, {.module = root + ".embeddings",
                                       .first_position = first_position,
                                       .sides = config.count("type_vocab_size", 2),
                                       .dropped = dropped});
  for (int64_t index = 0; index < blocks.shape.blocks; ++index) {
    const std::string block = fmt::format("{}.encoder.layer.{}", root, index);
    const std::string own = block + ".attention.self";
    std::string y = blocks.attention({.whole = own,
                                      .query_key_value = {own + ".query", own + ".key", own + ".value"},
                                      .output = block + ".attention.output.dense"},
                                     x, mask, blocks.probability("attention_probs_dropout_prob", 0.1));
    x = blocks.layer_norm(block + ".attention.output.LayerNorm",
                          blocks.add("Add", {blocks.dropout(y, dropped), x}));
    blocks.end_module(block + ".attention", "attention", x);
    y = blocks.mlp(block + ".intermediate.dense", block + ".output.dense", x, "hidden_act");
    x = blocks.layer_norm(block + ".output.LayerNorm", blocks.add("Add", {blocks.dropout(y, dropped), x}));
    blocks.end_layer(block, "block", x);
  }
  return {blocks.first_token(x), blocks.probability("classifier_dropout", dropped)};
}

}  // namespace

void build_bert(EncoderBlocks& blocks) {
  // Some files have these from the first implementation, which no code reads.
  blocks.config.pass_over({"directionality", "pooler_fc_size", "pooler_num_attention_heads",
                           "pooler_num_fc_layers", "pooler_size_per_head", "pooler_type",
                           "sbert_ce_default_activation_function"});
  auto [x, dropped] = build_like_bert(blocks, "bert", 0);
  x = blocks.end_layer("bert.pooler", "pooler",
                       blocks.add("Tanh", {blocks.head_linear("bert.pooler.dense", x)}));
  blocks.classifier("classifier", blocks.dropout(x, dropped), blocks.shape.width);
}

void build_roberta(EncoderBlocks& blocks) {
  auto [x, dropped] =
      build_like_bert(blocks, "roberta", static_cast<int64_t>(blocks.config.number("pad_token_id", 1)) + 1);
  x = blocks.add("Tanh", {blocks.head_linear("classifier.dense", blocks.dropout(x, dropped))});
  blocks.classifier("classifier.out_proj", blocks.dropout(x, dropped), blocks.shape.width);
}

void build_distilbert(EncoderBlocks& blocks) {
  ModelConfig& config = blocks.config;
  ModelShape& shape = blocks.shape;
  // A table of sines is stored like one that was learned.
  config.pass_over({"qa_dropout", "tie_weights_", "sinusoidal_pos_embds"});
  shape.blocks = config.count("n_layers", 6);
  shape.width = config.count("dim", 768);
  shape.inner_width = config.count("hidden_dim", 3072);
  shape.epsilon = 1e-12F;
  blocks.count_heads("n_heads");
  const double dropped = blocks.probability("dropout", 0.1);
  auto [x, mask] = embed_text(blocks, {.module = "distilbert.embeddings", .dropped = dropped});
  for (int64_t index = 0; index < shape.blocks; ++index) {
    const std::string block = fmt::format("distilbert.transformer.layer.{}", index);
    const std::string own = block + ".attention";
    std::string y = blocks.attention({.whole = own,
                                      .query_key_value = {own + ".q_lin", own + ".k_lin", own + ".v_lin"},
                                      .output = own + ".out_lin"},
                                     x, mask, blocks.probability("attention_dropout", 0.1));
    x = blocks.layer_norm(block + ".sa_layer_norm",
                          blocks.add("Add", {blocks.end_module(own, "attention", y), x}));
    y = blocks.dropout(blocks.mlp(block + ".ffn.lin1", block + ".ffn.lin2", x, "activation"), dropped);
    x = blocks.end_layer(block, "block",
                         blocks.layer_norm(block + ".output_layer_norm", blocks.add("Add", {y, x})));
  }
  x = blocks.add("Relu", {blocks.head_linear("pre_classifier", blocks.first_token(x))});
  blocks.classifier("classifier", blocks.dropout(x, blocks.probability("seq_classif_dropout", 0.2)),
                    shape.width);
}

}  // namespace baton
