#include "baton/engine/pretrained/encoder.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/pretrained/encoder_blocks.h"

namespace baton {
namespace {

struct EncoderFamily {
  const char* name;
  const char* architecture;
  bool takes_pictures;
  void (*build)(EncoderBlocks&);
};

constexpr auto kEncoderFamilies = std::to_array<EncoderFamily>(
    {{"bert", "BertForSequenceClassification", false, build_bert},
     {"distilbert", "DistilBertForSequenceClassification", false, build_distilbert},
     {"roberta", "RobertaForSequenceClassification", false, build_roberta},
     {"vit", "ViTForImageClassification", true, build_vit},
     {"dinov2", "Dinov2ForImageClassification", true, build_dinov2}});

/// Null if it is none of them.
const EncoderFamily* find_encoder_family(const std::string& name) {
  const auto* family = std::ranges::find(kEncoderFamilies, name, &EncoderFamily::name);
  return family == kEncoderFamilies.end() ? nullptr : family;
}

/// A head for another task, such as one that labels each token, may have the same names.
bool has_classifier(ModelConfig& config, const EncoderFamily& family) {
  return std::ranges::count(config.texts("architectures"), family.architecture) > 0;
}

/// One number, or an object with `height` and `width`.
Extent read_extent(ModelConfig& config, const std::string& key) {
  if (!config.is_object(key)) return {config.count(key, 224), config.count(key, 224)};
  config.open(key);
  return {config.count(key + ".height"), config.count(key + ".width")};
}

}  // namespace

Names encoder_families() { return names_of(kEncoderFamilies); }

std::string encoder_architecture(const std::string& family) {
  return find_encoder_family(family)->architecture;
}

std::optional<EncoderOutline> outline_encoder(const std::filesystem::path& folder) {
  ModelConfig config(folder / "config.json");
  const EncoderFamily* family = find_encoder_family(config.text("model_type", ""));
  if (family == nullptr) return std::nullopt;
  EncoderOutline outline{.takes_pictures = family->takes_pictures};
  if (!has_classifier(config, *family)) return outline;
  outline.classes = config.class_names();
  outline.has_several_labels = config.text("problem_type", "") == "multi_label_classification";
  outline.outputs = outline.classes.empty() ? config.count("num_labels", 2) : std::ssize(outline.classes);
  // transformers makes these up for a model that was given none.
  if (!outline.classes.empty() && outline.classes[0] == "LABEL_0") outline.classes.clear();
  return outline;
}

PicturePreparation read_picture_preparation(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "preprocessor_config.json";
  if (std::error_code ignored; !std::filesystem::exists(file, ignored))
    throw error(Code::file, "{} has no preprocessor_config.json", folder.string())
        .hint("give the model 'transforms' that size and normalise its pictures");
  ModelConfig config(file);
  PicturePreparation preparation{.mean = {0}, .deviation = {1}};
  if (config.flag("do_center_crop", false)) preparation.cropped = read_extent(config, "crop_size");
  if (config.is_object("size")) config.open("size");
  preparation.keeps_shape = config.has("size.shortest_edge");
  if (preparation.keeps_shape && !preparation.cropped) throw config.refusal("size");
  preparation.resized = read_extent(config, preparation.keeps_shape ? "size.shortest_edge" : "size");
  if (config.flag("do_normalize", true)) {
    preparation.mean = config.numbers("image_mean", {0.5});
    preparation.deviation = config.numbers("image_std", {0.5});
  }
  if (!config.flag("do_rescale", true)) throw config.refusal("do_rescale");
  if (std::abs((config.number("rescale_factor", 1 / 255.0) * 255) - 1) > 1e-6)
    throw config.refusal("rescale_factor");
  return preparation;
}

PretrainedModel open_encoder(const std::filesystem::path& folder, const EncoderOptions& options) {
  ModelConfig config(folder / "config.json", options.kept_blocks);
  const EncoderFamily* family = find_encoder_family(config.text("model_type", ""));
  BATON_CHECK(family != nullptr);
  if (config.flag("is_decoder", false)) throw config.refusal("is_decoder");
  PretrainedModel encoder{.model = {.inputs = {"input"}}, .shape = {.family = family->name}};
  TensorMap stored = open_stored_weights(folder, options.kept_blocks);
  if (!has_classifier(config, *family))
    std::erase_if(stored, [](const auto& entry) { return entry.first.starts_with("classifier."); });
  EncoderBlocks blocks(config, std::move(stored), encoder, options);
  family->build(blocks);
  config.pass_over({"num_labels", "tie_word_embeddings"});
  encoder.unknown_keys = config.check_unread();
  // The heads of pretraining and of other tasks, and tables that older versions of transformers saved.
  blocks.check_all_read({"cls.*", "lm_head.*", "vocab_*", "qa_outputs.*", "pre_classifier.*",
                         "*pooler.dense.*", "*.mask_token", "*.position_ids"});
  return encoder;
}

}  // namespace baton
