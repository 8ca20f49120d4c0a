// Compares a model's gradients with central differences.
#pragma once

#include "baton/engine/runtime/module.h"
#include "support/checks.h"

namespace baton::test {

/// Checks a few elements of each float input and each parameter, for the objective sum(output * error).
void expect_gradients_match_differences(const Model& model, const TensorMap& inputs,
                                        const std::string& backend);

}  // namespace baton::test
