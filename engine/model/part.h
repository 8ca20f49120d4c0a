// One of an experiment's models, with what ties it to the data and to the others.
#pragma once

#include <filesystem>
#include <set>
#include "baton/engine/model/model.h"
#include "baton/engine/samples/transforms.h"

namespace baton {

/// Where a pretrained model comes from.
struct PretrainedOrigin {
  std::filesystem::path folder;
  /// On the hub; or else the folder, and no commit.
  std::string name;
  std::string commit;
  /// Its embeddings and its head.
  std::set<std::string> outer_weights;
  /// The positions that it has a table for; 0 if it needs none.
  int64_t most_tokens = 0;
  /// An earlier run, or a file, has replaced the weights that it came with.
  bool has_other_weights = false;
  /// The blocks that `keep_layers` has left it. Empty if it has all.
  Ints kept_blocks;
  bool is_encoder = false;
  /// Of an encoder's head: the weights that it did not come with, and the names of its outputs if they have
  /// any.
  std::set<std::string> new_weights;
  Names classes;
  /// Each of those outputs says yes or no by itself.
  bool has_several_labels = false;
};

struct Part {
  std::string name;
  /// Under its own names.
  Model model;
  /// All that apply to its inputs.
  Transforms transforms;
  /// The field that each of its inputs takes.
  std::map<std::string, std::string> input_fields;
  /// The weights that `frozen: true` and `lora` freeze.
  std::set<std::string> imported;
  std::filesystem::path onnx_file;
  std::optional<PretrainedOrigin> pretrained;
  /// Set if it was trained on other classes than the data has, which its output still means.
  Names other_classes;

  /// Set if it is the moving average of another part: next = decay * itself + (1 - decay) * the other.
  std::string average_of;
  float decay = 0;
  /// Set if it is another part's twin that learns from labels alone.
  std::string control_of;

  /// In the joined model: what its names start with, and the position of its first operation.
  std::string prefix;
  int begin = 0;

  int end() const { return begin + static_cast<int>(model.operations.size()); }
  /// Whether training changes any of its weights.
  bool changes() const;
};

/// All parts as one model, in order. A part without parameters runs as in evaluation. Sets each part's
/// position and, if there are several, its prefix.
Model join_parts(std::vector<Part>& parts);

/// The part's model with the values that `state` has under the joined names.
Model with_state(const Part& part, const std::vector<Part>& parts, const TensorMap& state);

}  // namespace baton
