// The account of a run's links, for people and for programs.
#pragma once

#include "baton/orchestrator/planner/account.h"

namespace baton {

/// One table for each party, of all that it sends. `placement` is the one that the account was made for.
void print_account(const Experiment& experiment, const Placement& placement, const Account& account);
/// In the form of links.json, with each tensor's occasion.
std::string account_as_json(const Experiment& experiment, const Placement& placement, const Account& account);

/// Whether the run will choose its placement by what it measures, so that `check` can only assume one.
bool placement_is_open(const Experiment& experiment);

}  // namespace baton
