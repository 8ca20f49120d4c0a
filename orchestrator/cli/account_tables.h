// The account of a run's links, for people and for programs.
#pragma once

#include "baton/orchestrator/planner/account.h"

namespace baton {

/// One table for each party, of all that it sends.
void print_account(const Experiment& experiment, const Account& account);
/// In the form of links.json, with each tensor's occasion.
std::string account_as_json(const Account& account);

}  // namespace baton
