// Whether a tensor holds logits or probabilities, and turning one into the other.
#pragma once

#include "baton/engine/losses/loss.h"

namespace baton {

/// However the graph writes it: the nodes between the last weight and the output are run on wild inputs, and
/// their results tell. `class_axis` is the one along which probabilities would add up to 1.
Meaning meaning_of(const Value& output, int64_t class_axis);
/// Of a field whose values are here, by its first samples. Otherwise logits.
Meaning meaning_of(const Field& field);

/// A term's prediction, or its teacher's tensor, as the logits that the term takes.
Value as_logits(const Loss& loss, const Value& tensor, Meaning meaning);
/// A model's tensor as the target of a cross-entropy, which takes probabilities.
Value as_probabilities(const Loss& loss, const Value& tensor, Meaning meaning);

}  // namespace baton
