// Enforces the rules of a data owner: which files the agent may read, and which fields must not leave. The
// orchestrator checks the same before it plans, but an owner need not trust it.
#pragma once

#include "baton/agent/worker/device_limits.h"
#include "baton/engine/data/data_block.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

/// The file or folder of this name in one of the owner's folders. Throws if it is in none.
std::filesystem::path locate_data(const OwnerRules& rules, const std::filesystem::path& name);

/// Throws if the request matches rows by a kept field, since its hashes would be sent.
void refuse_kept_id(const OwnerRules& rules, const Describe& request);

/// Throws if the owner keeps anything, and the survey would tell of single rows.
void refuse_telling_survey(const OwnerRules& rules, const Preparation& found);

/// The fields that the rules name, and all that would give them away under another name.
std::set<std::string> fields_to_keep(const OwnerRules& rules, const DataBlock& data);

/// Throws if the plan, which must have a feeding, sends one of `kept_fields` away or anything from which
/// it can be read back.
void refuse_leaks(const OwnerRules& rules, const std::set<std::string>& kept_fields, const Dataset& data,
                  const Plan& plan);

}  // namespace baton
