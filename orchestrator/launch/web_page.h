// The files with which a browser joins, as scripts/build-web leaves them.
#pragma once

#include <filesystem>

#include "baton/protocol/web/web_listener.h"

namespace baton {

/// Throws if they are not there, or damaged.
std::map<std::string, WebSite::File> read_page(const std::filesystem::path& folder);

}  // namespace baton
