// What is known of a model besides its arithmetic: how its inputs are prepared, and what its output means. An
// export carries it as metadata.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

struct ModelCard {
  /// What the first output means: "classes" for logits, "probabilities", "boxes" or "values".
  std::string task = "values";
  Names classes;
  /// By input: the field that it was trained on, without values.
  std::map<std::string, Field> inputs;
};

inline constexpr const char* kCardKey = "baton";

/// A ModelCard's `task`, inferred from the losses that read the part's output.
std::string task_of(const Experiment& experiment, const Part& part);
/// The card of the experiment's first part, whose run is in `folder`.
ModelCard card_of(const Experiment& experiment, const std::filesystem::path& folder);

std::string to_text(const ModelCard& card);
ModelCard parse_card(const std::string& text);

/// A field's name, type and encoding.
nlohmann::ordered_json outline_of(const Field& field);
Field parse_outline(const nlohmann::ordered_json& json);
/// Refuses deep nesting, which would overflow the stack.
nlohmann::ordered_json parse_shallow(const std::string& text);

}  // namespace baton
