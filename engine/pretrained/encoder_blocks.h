// The parts that the families of encoders share.
#pragma once

#include "baton/engine/pretrained/encoder.h"
#include "baton/engine/pretrained/module_blocks.h"

namespace baton {

class EncoderBlocks : public ModuleBlocks {
 public:
  /// The modules of one attention, which each family names in its own way.
  struct AttentionModules {
    std::string whole;
    std::array<std::string, 3> query_key_value;
    std::string output;
    bool has_bias = true;
  };

  EncoderBlocks(ModelConfig& settings, TensorMap stored, PretrainedModel& result,
                const EncoderOptions& chosen)
      : ModuleBlocks(settings, std::move(stored), result), options(chosen) {}

  void declare_input(DeclaredInput declared) { result().model.declared["input"] = std::move(declared); }
  /// Reads the sizes under the keys of BERT, which most families share.
  void read_shape(int64_t usual_width, double usual_epsilon);
  /// Throws unless the heads divide the width. `key` has their number.
  void count_heads(const std::string& key);

  /// `mask` may be empty. Otherwise it is [batch, 1, 1, steps], and true for the tokens that count.
  std::string attention(const AttentionModules& modules, const std::string& x, const std::string& mask,
                        double dropped);
  /// Two linear layers, and between them the activation that this key names.
  std::string mlp(const std::string& first, const std::string& second, const std::string& x,
                  const std::string& activation_key);
  /// [batch, width].
  std::string first_token(const std::string& x);
  /// A square layer of the head, which is new if the files lack it.
  std::string head_linear(const std::string& module, const std::string& x);
  /// Ends the model.
  void classifier(const std::string& module, const std::string& x, int64_t width);

  const EncoderOptions& options;

 private:
  /// Draws a linear layer's weights as transformers does, in place of any that are stored.
  void draw_linear(const std::string& module, const Shape& weight_shape);
  void take_rows_of(const std::string& name);
};

// The families.
void build_bert(EncoderBlocks& blocks);
void build_distilbert(EncoderBlocks& blocks);
void build_roberta(EncoderBlocks& blocks);
void build_vit(EncoderBlocks& blocks);
void build_dinov2(EncoderBlocks& blocks);

}  // namespace baton
