// The devices that own data: what each is asked, and what the run learns from their answers.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// Checks the block's keys, and returns its owners: none, one device, or each client. Each has its first
/// request, but nothing of its data yet.
std::vector<OwnedBlock> owners_of(Experiment& experiment, Setting& block,
                                  const std::filesystem::path& folder);
/// Fills in `{client}` and `{index}`.
Describe with_client_named(Describe request, const std::string& client, int index);
/// The part of the experiment's agreement that concerns this block, so that no owner learns another's.
Preparation agreed_for(const Experiment& experiment, Setting& block);

/// Reads what the owners of one block say, pooling their surveys first, and adds them to `experiment.owned`.
/// Returns one description of all their samples together.
Description read_owners(Experiment& experiment, Setting& block, std::vector<OwnedBlock> owners,
                        const ReadOptions& options);
/// Learns what an owner's data is like, and completes its block.
Description describe_owner(Experiment& experiment, OwnedBlock& owned, const ReadOptions& options);
/// Takes the fields that the block's `send` names out of those that the owner keeps.
void release_sent_fields(Setting& block, OwnedBlock& owned);
/// Adds the fields of one of an owner's sources, without their values.
void add_owned_fields(const OwnedBlock& owned, const Description& description, Source source, Dataset& data);

/// Changes when the training data comes to code tables, classes or characters differently.
uint64_t coding_of(const Description& description);

/// In a vertical split: finds the rows of one source that all parties have, in the first party's order.
void match_rows(Experiment& experiment, const std::vector<Description>& descriptions, Source source);

/// A description from a block's `shapes`, for a command that asks no owner.
Description stated_description(Setting& block);

}  // namespace baton
