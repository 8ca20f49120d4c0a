// The parts that all families of pretrained models share. Each adds operations to the model, and returns the
// name of the tensor that they give. `module` is a name of transformers, such as "model.layers.0.mlp".
#pragma once

#include "baton/engine/pretrained/config.h"
#include "baton/engine/pretrained/pretrained_model.h"

namespace baton {

class ModuleBlocks {
 public:
  /// `stored` has the tensors of the model's files.
  ModuleBlocks(ModelConfig& settings, TensorMap stored, PretrainedModel& result);

  /// Everything from here on belongs to this module, as far as errors tell.
  void enter(const std::string& module) { module_ = module; }
  /// The planner cuts after a layer, and a user after any module.
  std::string end_module(const std::string& module, const std::string& type, const std::string& output);
  std::string end_layer(const std::string& module, const std::string& type, const std::string& output);

  std::string add(const std::string& type, const Names& inputs, const Attributes& attributes = {});
  std::string constant(Tensor value);
  std::string integers(const Ints& values) {
    return constant(Tensor::integers({std::ssize(values)}, values));
  }
  /// Throws unless the files have it, with that shape.
  std::string weight(const std::string& name, const Shape& wanted);
  std::string embedding(const std::string& module, int64_t rows, const std::string& indices);
  /// As torch.nn.Linear or, with a weight of [inputs, outputs], as GPT-2's Conv1D.
  std::string linear(const std::string& module, const std::string& x, const Shape& weight_shape,
                     bool has_bias, bool has_inputs_first = false);
  std::string layer_norm(const std::string& module, const std::string& x);
  std::string dropout(const std::string& x, double probability);
  /// Some of one axis.
  std::string slice(const std::string& x, int64_t axis, int64_t first, int64_t count);
  /// From [batch, steps, heads * size] to [batch, steps, heads, size].
  std::string split_heads(const std::string& x);

  /// A probability from the config.
  double probability(const std::string& key, double usual);
  /// Throws if the files have a tensor that no operation reads, and that matches none of these patterns.
  void check_all_read(const Names& needless) const;

  ModelConfig& config;
  ModelShape& shape;

 protected:
  /// Its place among the stored tensors that are not read yet, or their end.
  TensorMap::iterator find_stored(const std::string& name);
  TensorMap& unread() { return unread_; }
  PretrainedModel& result() { return result_; }

 private:
  TensorMap unread_;
  PretrainedModel& result_;
  Model& model_;
  std::string module_;
};

}  // namespace baton
