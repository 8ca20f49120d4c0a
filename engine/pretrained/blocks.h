// The parts that the families of decoders share. Each adds operations to the model, and returns the name of
// the tensor that they give. `module` is a name of transformers, such as "model.layers.0.mlp".
#pragma once

#include "baton/engine/pretrained/config.h"
#include "baton/engine/pretrained/decoder.h"

namespace baton {

class DecoderBlocks {
 public:
  struct AttentionOptions {
    /// 0 if a token sees all before it.
    int64_t window = 0;
    double dropout = 0;
    /// By default one over the root of a head's size.
    std::optional<double> scale;
  };

  /// `stored` has the tensors of the model's files.
  DecoderBlocks(ModelConfig& settings, TensorMap stored, Decoder& result);

  /// Everything from here on belongs to this module, as far as errors tell.
  void enter(const std::string& module) { module_ = module; }
  /// The planner cuts after a layer, and a user after any module.
  std::string end_module(const std::string& module, const std::string& type, const std::string& output);
  std::string end_layer(const std::string& module, const std::string& type, const std::string& output);

  std::string add(const std::string& type, const Names& inputs, const Attributes& attributes = {});
  std::string embedding(const std::string& module, int64_t rows, const std::string& indices);
  /// As torch.nn.Linear or, with a weight of [inputs, outputs], as GPT-2's Conv1D.
  std::string linear(const std::string& module, const std::string& x, const Shape& weight_shape,
                     bool has_bias, bool has_inputs_first = false);
  std::string rms_norm(const std::string& module, const std::string& x, int64_t width);
  std::string layer_norm(const std::string& module, const std::string& x);
  std::string dropout(const std::string& x, double probability);
  /// Some of the last axis.
  std::string columns(const std::string& x, int64_t first, int64_t count);
  /// From [batch, steps, heads * size] to [batch, steps, heads, size].
  std::string split_heads(const std::string& x);
  std::string attention(const Names& query_key_value, const AttentionOptions& options);
  /// Ends the model. `embedding` is the module whose weight it may share.
  void head(const std::string& x, const std::string& embedding, bool is_tied);

  /// A probability from the config.
  double probability(const std::string& key, double usual);
  /// Throws if the files have a tensor that no operation reads.
  void check_all_read() const;

  ModelConfig& config;
  DecoderShape& shape;

 private:
  /// Its place among the stored tensors, or their end.
  TensorMap::iterator find_stored(const std::string& name);
  std::string weight(const std::string& name, const Shape& wanted);

  TensorMap unread_;
  Decoder& decoder_;
  Model& model_;
  std::string module_;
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
Rotation read_rotation(ModelConfig& config, const DecoderShape& shape);

// The families.
void build_llama(DecoderBlocks& blocks);
void build_mistral(DecoderBlocks& blocks);
void build_qwen2(DecoderBlocks& blocks);
void build_qwen3(DecoderBlocks& blocks);
void build_gpt2(DecoderBlocks& blocks);

}  // namespace baton
