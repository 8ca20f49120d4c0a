// ViT, and DINOv2, which scales what each branch adds, and classifies by the mean of the patches too.
#include <algorithm>
#include <cmath>

#include "baton/engine/pretrained/encoder_blocks.h"

namespace baton {
namespace {

/// [to, from]: PyTorch's bicubic interpolation along one axis.
Tensor bicubic_shares(int64_t from, int64_t to) {
  constexpr double kSharpness = -0.75;
  const Tensor shares = Tensor::zeros({DType::f32, {to, from}});
  for (int64_t place = 0; place < to; ++place) {
    const double centre =
        ((static_cast<double>(place) + 0.5) * static_cast<double>(from) / static_cast<double>(to)) - 0.5;
    const auto nearest = static_cast<int64_t>(std::floor(centre));
    for (int64_t tap = nearest - 1; tap <= nearest + 2; ++tap) {
      const double d = std::abs(centre - static_cast<double>(tap));
      const double share = d <= 1 ? ((((kSharpness + 2) * d) - (kSharpness + 3)) * d * d) + 1
                                  : (((((d - 5) * d) + 8) * d) - 4) * kSharpness;
      shares.values<float>()[(place * from) + std::clamp<int64_t>(tap, 0, from - 1)] +=
          static_cast<float>(share);
    }
  }
  return shares;
}

/// From [1, side * side, width] to a row for each of the patches.
std::string resized_positions(EncoderBlocks& blocks, std::string table, int64_t side, Extent patches) {
  if (patches.height == side && patches.width == side) return table;
  const int64_t width = blocks.shape.width;
  table = blocks.add("Reshape", {table, blocks.integers({side, side * width})});
  table = blocks.add("MatMul", {blocks.constant(bicubic_shares(side, patches.height)), table});
  table = blocks.add("Reshape", {table, blocks.integers({patches.height, side, width})});
  table = blocks.add("MatMul", {blocks.constant(bicubic_shares(side, patches.width)), table});
  return blocks.add("Reshape", {table, blocks.integers({1, -1, width})});
}

struct PictureEmbeddings {
  std::string module;
  int64_t usual_patch = 0;
  /// Its table of positions is resized to fit other pictures than it was trained on.
  bool takes_any_size = false;
};

std::string embed_pictures(EncoderBlocks& blocks, const PictureEmbeddings& pictures) {
  ModelConfig& config = blocks.config;
  const std::string& module = pictures.module;
  const int64_t width = blocks.shape.width;
  const int64_t patch = config.count("patch_size", pictures.usual_patch);
  const int64_t pixels = config.count("image_size", 224);
  const int64_t channels = config.count("num_channels", 3);
  const Extent size = blocks.options.picture;
  const bool fits = pictures.takes_any_size ? std::min(size.height, size.width) >= patch
                                            : size.height == pixels && size.width == pixels;
  if (!fits || patch > pixels)
    throw error(Code::shape, "it takes pictures of {0} x {0}, but its 'transforms' give {1} x {2}", pixels,
                size.width, size.height);
  blocks.declare_input({DType::f32, Shape{-1, channels, size.height, size.width}, {"batch", "", "", ""}});

  const std::string projection = module + ".patch_embeddings.projection";
  blocks.enter(projection);
  std::string x = blocks.add("Conv",
                             {"input", blocks.weight(projection + ".weight", {width, channels, patch, patch}),
                              blocks.weight(projection + ".bias", {width})},
                             {{"strides", Ints{patch, patch}}});
  blocks.end_module(projection, "conv", x);
  blocks.enter(module);
  x = blocks.add("Transpose", {x}, {{"perm", Ints{0, 2, 3, 1}}});
  x = blocks.add("Reshape", {x, blocks.integers({0, -1, width})});
  // The class token is the same for all samples, so it comes with the positions into a row of zeros.
  x = blocks.add("Pad", {x, blocks.integers({0, 1, 0, 0, 0, 0})});
  const int64_t side = pixels / patch;
  const std::string table = blocks.weight(module + ".position_embeddings", {1, (side * side) + 1, width});
  const std::string first =
      blocks.add("Add", {blocks.weight(module + ".cls_token", {1, 1, width}), blocks.slice(table, 1, 0, 1)});
  const std::string others = resized_positions(blocks, blocks.slice(table, 1, 1, side * side), side,
                                               {size.height / patch, size.width / patch});
  x = blocks.add("Add", {x, blocks.add("Concat", {first, others}, {{"axis", int64_t{1}}})});
  return blocks.end_layer(module, "embedding",
                          blocks.dropout(x, blocks.probability("hidden_dropout_prob", 0)));
}

std::string attend_to_patches(EncoderBlocks& blocks, const std::string& block, const std::string& x) {
  const std::string own = block + ".attention.attention";
  const std::string y = blocks.attention({.whole = own,
                                          .query_key_value = {own + ".query", own + ".key", own + ".value"},
                                          .output = block + ".attention.output.dense",
                                          .has_bias = blocks.config.flag("qkv_bias", true)},
                                         x, "", blocks.probability("attention_probs_dropout_prob", 0));
  return blocks.end_module(block + ".attention", "attention",
                           blocks.dropout(y, blocks.probability("hidden_dropout_prob", 0)));
}

}  // namespace

void build_vit(EncoderBlocks& blocks) {
  blocks.config.pass_over({"encoder_stride", "pooler_act", "pooler_output_size"});
  blocks.read_shape(768, 1e-12);
  std::string x = embed_pictures(blocks, {.module = "vit.embeddings", .usual_patch = 16});
  for (int64_t index = 0; index < blocks.shape.blocks; ++index) {
    const std::string block = fmt::format("vit.encoder.layer.{}", index);
    x = blocks.add("Add",
                   {attend_to_patches(blocks, block, blocks.layer_norm(block + ".layernorm_before", x)), x});
    const std::string y = blocks.mlp(block + ".intermediate.dense", block + ".output.dense",
                                     blocks.layer_norm(block + ".layernorm_after", x), "hidden_act");
    x = blocks.end_layer(
        block, "block",
        blocks.add("Add", {blocks.dropout(y, blocks.probability("hidden_dropout_prob", 0)), x}));
  }
  x = blocks.end_layer("vit.layernorm", "layer_norm", blocks.layer_norm("vit.layernorm", x));
  blocks.classifier("classifier", blocks.first_token(x), blocks.shape.width);
}

void build_dinov2(EncoderBlocks& blocks) {
  ModelConfig& config = blocks.config;
  ModelShape& shape = blocks.shape;
  config.pass_over({"layerscale_value", "apply_layernorm", "reshape_hidden_states", "out_features",
                    "out_indices", "stage_names", "use_mask_token"});
  if (config.flag("use_swiglu_ffn", false)) throw config.refusal("use_swiglu_ffn");
  if (config.number("drop_path_rate", 0) > 0) throw config.refusal("drop_path_rate");
  blocks.read_shape(768, 1e-6);
  shape.inner_width = static_cast<int64_t>(static_cast<double>(shape.width) * config.number("mlp_ratio", 4));
  const auto add_scaled = [&](const std::string& module, const std::string& branch, const std::string& x) {
    blocks.enter(module);
    return blocks.add("Add",
                      {blocks.add("Mul", {branch, blocks.weight(module + ".lambda1", {shape.width})}), x});
  };
  std::string x =
      embed_pictures(blocks, {.module = "dinov2.embeddings", .usual_patch = 14, .takes_any_size = true});
  for (int64_t index = 0; index < shape.blocks; ++index) {
    const std::string block = fmt::format("dinov2.encoder.layer.{}", index);
    x = add_scaled(block + ".layer_scale1",
                   attend_to_patches(blocks, block, blocks.layer_norm(block + ".norm1", x)), x);
    const std::string y = blocks.mlp(block + ".mlp.fc1", block + ".mlp.fc2",
                                     blocks.layer_norm(block + ".norm2", x), "hidden_act");
    x = blocks.end_layer(block, "block", add_scaled(block + ".layer_scale2", y, x));
  }
  x = blocks.end_layer("dinov2.layernorm", "layer_norm", blocks.layer_norm("dinov2.layernorm", x));
  const std::string patches = blocks.add(
      "ReduceMean", {blocks.slice(x, 1, 1, INT32_MAX - 1), blocks.integers({1})}, {{"keepdims", int64_t{0}}});
  blocks.classifier("classifier",
                    blocks.add("Concat", {blocks.first_token(x), patches}, {{"axis", int64_t{1}}}),
                    2 * shape.width);
}

}  // namespace baton
