// Requests to a model hub over HTTP, with libcurl.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "baton/engine/base/error.h"

namespace baton::hub {

struct Reply {
  /// 0 if the transfer failed, and `failure` then says why.
  long status = 0;  // NOLINT(google-runtime-int): libcurl's type
  std::string failure;
  /// In lower case, from all the replies on the way. A later one replaces an earlier one.
  std::map<std::string, std::string> headers;

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

/// `token` may be empty. It is not passed on to another host.
Reply ask_about(const std::string& url, const std::string& token);
/// Adds to `file` what it lacks, or writes it anew if the server cannot go on from there. `progress` gets the
/// file's size now and then, and may throw to stop.
Reply download(const std::string& url, const std::string& token, const std::filesystem::path& file,
               const std::function<void(std::int64_t bytes)>& progress);

/// Null if it is unset or empty.
const char* variable(const char* name);
/// Whether it is set to 1, ON, YES or TRUE, in any case.
bool is_switched_on(const char* name);

}  // namespace baton::hub
