// What an agent needs its owner's leave for. It works that out by itself, from what it is asked to do, and
// does not take the orchestrator's word for it.
#pragma once

#include <set>

#include "baton/protocol/messages/messages.h"

namespace baton {

/// By action, such as "read /srv/a.csv" or "send to 'server'": its objects, such as columns or kinds of
/// tensor. An action may have none.
using Permissions = std::map<std::string, std::set<std::string>>;

/// What the answer to this request tells the orchestrator.
Permissions told_by(const Describe& request);
/// Every kind of tensor that would leave under the plan. The words stay the same as long as the plan sends no
/// more, whatever the sizes of its batches.
Permissions sent_by(const Plan& plan);

}  // namespace baton
