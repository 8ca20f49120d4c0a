#include "description.h"

#include <algorithm>
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/layers/layers.h"
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/onnx/import.h"
#include "json_settings.h"

namespace baton::capi {
namespace {

/// A batch of two of each input: as stated, or else as the file declares it.
std::map<std::string, TensorType> examples_of(Setting& root, const Model& imported) {
  std::map<std::string, TensorType> examples;
  for (const auto& [name, declared] : imported.declared) {
    if (!declared.shape || declared.shape->empty()) continue;
    Shape shape = *declared.shape;
    shape[0] = 2;
    std::ranges::replace(shape, -1, 2);
    examples[name] = {declared.dtype, shape};
  }
  Setting* stated = root.find("input");
  if (stated == nullptr && imported.inputs.empty())
    throw error(Code::key, "layers need the shape of one sample").hint(R"(add "input": [3, 32, 32])");
  if (stated == nullptr) return examples;
  TensorType& first = examples[imported.inputs.empty() ? "input" : imported.inputs[0]];
  first.shape = {2};
  for (const Setting& size : stated->items()) first.shape.push_back(size.integer());
  if (const Setting* type = root.find("input_type"))
    first.dtype = type->choice({"float32", "int64"}) == "int64" ? DType::i64 : DType::f32;
  return examples;
}

Model imported_model([[maybe_unused]] Setting& root) {
#ifdef BATON_WITH_ONNX
  Model model = import_onnx(root.at("onnx").text(), root.get("until", "").text()).model;
  free_batch_size(model, examples_of(root, model));
  return model;
#else
  throw error(Code::unsupported, "this library was built without ONNX")
      .hint("describe the model by its layers");
#endif
}

}  // namespace

Description read_description(const std::string& json) {
  Setting root = read_json(json, "the description", R"({"onnx": "net.onnx"})");
  root.allow({"onnx", "until", "layers", "input", "input_type", "init", "weights", "frozen", "lora", "loss",
              "optimizer", "seed", "threads", "backend", "copy"});
  Description read{.options = {root.get("backend", "auto").text(),
                               static_cast<int>(root.get("threads", 1).integer({.low = 1, .high = 1024})),
                               static_cast<uint64_t>(root.get("seed", 0).integer(kNonNegative)),
                               read_optimizer(root.get("optimizer", "adam"))},
                   .loss = root.get("loss", "cross_entropy")};
  read.options.avoids_copies = !root.get("copy", true).boolean();
  Model& model = read.model;
  if (root.find("onnx") != nullptr) model = imported_model(root);
  Names base = keys_of(model.state());
  if (root.find("onnx") == nullptr || root.find("layers") != nullptr) {
    Setting& layers = root.at("layers");
    model = build_model(layers, {examples_of(root, model), read.options.seed, root.get("init", "default")},
                        model);
  }
  if (const Setting* weights = root.find("weights"))
    assign_weights(model, read_safetensors(weights->text()).tensors);
  if (root.find("onnx") == nullptr) base = keys_of(model.state());
  if (Setting* lora = root.find("lora"))
    add_adapters(model, *lora, {base.begin(), base.end()}, read.options.seed);
  if (Setting* frozen = root.find("frozen")) freeze(model, *frozen, {base.begin(), base.end()});
  return read;
}

}  // namespace baton::capi
