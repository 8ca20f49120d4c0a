// The end of `baton check`: what each party learns, and under which assumptions.
#pragma once

#include "baton/orchestrator/planner/account.h"

namespace baton {

/// Prints nothing for a run that has no data to protect.
void print_privacy_statement(const Experiment& experiment, const Account& account);

}  // namespace baton
