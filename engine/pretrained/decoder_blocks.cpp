#include "baton/engine/pretrained/decoder_blocks.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/engine/operators/operator.h"

namespace baton {

std::string DecoderBlocks::rms_norm(const std::string& module, const std::string& x, int64_t width) {
  enter(module);
  const std::string scale = weight(module + ".weight", {width});
  return end_module(module, "rms_norm", add("RMSNormalization", {x, scale}, {{"epsilon", shape.epsilon}}));
}

std::string DecoderBlocks::attention(const Names& query_key_value, const AttentionOptions& options) {
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(shape.head_size)));
  Attributes attributes{{"scale", static_cast<float>(scale)},
                        {"dropout", static_cast<float>(options.dropout)}};
  if (options.window > 0) {
    attributes.set("window", options.window);
    shape.window = shape.window == 0 ? options.window : std::min(shape.window, options.window);
  }
  if (!shape.rotation.frequencies.empty()) {
    attributes.set("frequencies", shape.rotation.frequencies);
    attributes.set("magnitude", shape.rotation.magnitude);
  }
  return add(kCausalAttention, query_key_value, attributes);
}

void DecoderBlocks::head(const std::string& x, const std::string& embedding, bool is_tied) {
  enter("lm_head");
  std::string table = embedding + ".weight";
  // Some files of tied models hold a copy. One that differs is the head that was trained.
  const auto own = unread().find("lm_head.weight");
  if (is_tied && own != unread().end()) {
    is_tied =
        Checksum().add(own->second).value() == Checksum().add(result().model.weights.at(table).value).value();
    if (is_tied) unread().erase(own);
  }
  if (!is_tied) table = weight("lm_head.weight", {shape.vocabulary, shape.width});
  result().outer_weights.insert(table);
  result().model.outputs = {end_layer("lm_head", "linear", add("MatMul", {x, add("Transpose", {table})}))};
}

}  // namespace baton
