// Training only a part of a model: frozen weights, and low-rank adapters (LoRA).
#pragma once

#include <set>
#include <string>
#include "baton/engine/base/setting.h"
#include "baton/engine/model/model.h"

namespace baton {

/// Those of the trained `parameters` that match a pattern of the setting, which is one or a list. Throws if a
/// pattern matches none.
Names matching_names(Setting& patterns, const Names& parameters);

/// Applies a `frozen` setting. `true` stands for the `imported` weights. In a list, the last pattern that
/// matches a name decides. A batch normalisation whose scale is frozen keeps its statistics too.
void freeze(Model& model, Setting& frozen, const std::set<std::string>& imported);

/// Applies a `lora` setting: freezes the `imported` weights, and gives the targets among them adapters that
/// change nothing at first. Their names are those of the PEFT library. The `exempt` weights get one only if
/// they are named.
void add_adapters(Model& model, Setting& lora, const std::set<std::string>& imported, uint64_t seed,
                  const std::set<std::string>& exempt = {});

/// Adds each adapter's product to its weight, and removes the adapters.
void merge_adapters(Model& model);

}  // namespace baton
