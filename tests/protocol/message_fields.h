// Lists every field of a message as text, so that a test can compare two messages and say where they differ.
#pragma once

#include <map>
#include <set>
#include <string>

#include "baton/protocol/messages/messages.h"

namespace baton::test {

struct MessageFields {
  /// By path, such as "Plan.start/StartState.step".
  std::map<std::string, std::string> values;
  /// The fields that were met, such as "StartState.step", and those of them that had not their default value.
  std::set<std::string> met;
  std::set<std::string> changed;
};

/// Adds to `met` and `changed`, and replaces `values`.
void list_fields(const Envelope& envelope, MessageFields& fields);

}  // namespace baton::test
