// The tokens that each admit one device, as a run folder stores them. Commands change the file, and a running
// orchestrator looks at it whenever an agent joins, and every second.
#pragma once

#include <filesystem>

#include "baton/orchestrator/coordinator/invitations.h"

namespace baton {

/// `identity` is the run's folder of that name. Empty if it has no such file.
Invitations read_invitations(const std::filesystem::path& identity);
void write_invitations(const std::filesystem::path& identity, const Invitations& invitations);

/// Returns the secret of the device's token, which it makes unless there is a valid one.
std::string invite(const std::filesystem::path& identity, const std::string& device);
/// From now on no token admits the device, until it is invited again.
void revoke(const std::filesystem::path& identity, const std::string& device);

}  // namespace baton
