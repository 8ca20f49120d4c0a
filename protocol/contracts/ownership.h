// What the orchestrator and an owner both need to know of owned data: how it is asked for and described.
#pragma once

#include "baton/engine/data/data_block.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

/// Takes the keys of a `data` block that say what to read.
Describe make_request(Setting block, uint64_t seed);

DataBlock read_request(const Describe& request, const DataAccess& access);
/// For a request that `surveys`: what it finds, and the answer that says so.
Preparation survey_request(const Describe& request, const DataAccess& access);
Description describe_survey(const Preparation& found);
/// For each of the requests that surveyed, by device: the one that follows it, with the pooled preparation.
std::map<std::string, Describe> after_surveys(const std::map<std::string, Describe>& requests,
                                              const std::map<std::string, Description>& answers);
/// The rows of what was read that the request asks for. Test and validation data are always dealt evenly.
DataBlock take_share(const DataBlock& data, const Describe& request);

Description describe_block(const DataBlock& data, const Describe& request);
uint64_t checksum_of(const Description& description);

}  // namespace baton
