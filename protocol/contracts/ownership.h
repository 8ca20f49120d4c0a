// What the orchestrator and an owner both need to know of owned data: how it is asked for and described, and
// whether a plan lets it out.
#pragma once

#include <optional>
#include <set>
#include "baton/engine/data/data_block.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

/// Takes the keys of a `data` block that say what to read.
Describe make_request(Setting block, uint64_t seed);

DataBlock read_request(const Describe& request, const DataAccess& access);
/// The rows of what was read that the request asks for. Test and validation data are always dealt evenly.
DataBlock take_share(const DataBlock& data, const Describe& request);

Description describe_block(const DataBlock& data, const Describe& request);
uint64_t checksum_of(const Description& description);

/// For each tensor, the field that it merely rearranges, or nothing. `origins` gives that for inputs by name.
Names trace_fields(const Graph& graph, const std::map<std::string, std::string>& origins);

struct Leak {
  std::string field;
  Party receiver;
};

/// The first place where a device's stages send one of `fields` away, or a mere rearrangement of one:
/// anything that follows from it and constants alone, with no weight in between.
std::optional<Leak> find_leak(const std::vector<StageProgram>& stages, const Names& stage_devices,
                              const std::set<std::string>& fields);

}  // namespace baton
