// What the owners that join by hand have said of their data, kept in the run folder so that a run can go on
// without asking them again.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/protocol/messages.h"

namespace baton {

void store_description(const std::filesystem::path& run_folder, const std::string& device,
                       const Describe& request, const Description& description);

/// Nothing unless it answered this very request. A damaged file counts as none, since the owner can be asked.
std::optional<Description> find_description(const std::filesystem::path& run_folder,
                                            const std::string& device, const Describe& request);

}  // namespace baton
