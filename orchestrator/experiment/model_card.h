// What is known of a model besides its arithmetic: how its inputs are prepared, and what its output means. An
// export carries it as metadata.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

struct ModelCard {
  /// What the first output means: "classes" for logits, "probabilities", "labels" for logits that each say
  /// yes or no, "boxes" or "values".
  std::string task = "values";
  Names classes;
  /// By input: the field that it was trained on, without values.
  std::map<std::string, Field> inputs;
  /// `classes` are the names of columns, and it has an output for each.
  bool has_several_labels = false;
  /// An owner has numbered the classes, and kept their names.
  bool has_private_classes = false;
  /// The `coding` of each owner that it was trained with. An export does not have them.
  std::set<std::string> private_codings;

  AnswerForm answer_form() const {
    return {.task = task, .classes = classes, .has_several_labels = has_several_labels};
  }
};

inline constexpr const char* kCardKey = "baton";

/// A ModelCard's `task`, inferred from the losses that read the part's output.
std::string task_of(const Experiment& experiment, const Part& part);
/// The names of the classes that a field's numbers stand for, or would if the data had it. May be empty.
Names classes_of(const Experiment& experiment, const std::string& field);
/// The card of the experiment's first part, whose run is in `folder`.
ModelCard card_of(const Experiment& experiment, const std::filesystem::path& folder);

std::string to_text(const ModelCard& card);
ModelCard parse_card(const std::string& text);
/// Among an ONNX file's metadata.
std::optional<ModelCard> find_card(const std::map<std::string, std::string>& metadata);
/// Corrects the task of a classifier that gives probabilities, however its graph writes them.
void look_for_probabilities(ModelCard& card, const Model& model,
                            const std::map<std::string, TensorType>& inputs);

/// A field's name, type and encoding.
nlohmann::ordered_json outline_of(const Field& field);
Field parse_outline(const nlohmann::ordered_json& json);

}  // namespace baton
