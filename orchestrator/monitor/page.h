// The page of dashboards/page, as one file that needs nothing else.
#pragma once

#include "baton/orchestrator/records/history.h"

namespace baton {

/// All that the page shows of one run.
Json run_view(const std::string& name, const History& history, Json activity, const Json& summary,
              bool is_alive);
/// run_view() of the run in a folder.
Json read_run_view(const std::filesystem::path& folder, const std::string& name);
/// The last part of the folder's path.
std::string run_name(const std::filesystem::path& folder);

/// A report on the `runs` in `data`, or on its `audit`. With null it is the live page, which asks for
/// state.json.
std::string render_page(const Json& data);

}  // namespace baton
