// What the owners that join by hand have said of their data, kept in the run folder so that a run can go on
// without asking them again.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/orchestrator/experiment/outline.h"

namespace baton {

void store_description(const std::filesystem::path& run_folder, const std::string& device,
                       const Describe& request, const Description& description);

/// The stored answers to the outline's questions, which it takes out of there. Only an answer to the very
/// same request counts. A damaged file counts as none, since the owner can be asked.
Descriptions take_stored_descriptions(const std::filesystem::path& run_folder, Outline& outline);

}  // namespace baton
