// Parses a command line, with Baton's errors.
#pragma once

#include <CLI/CLI.hpp>
#include "baton/engine/base/error.h"
#include "baton/engine/base/spelling.h"

namespace baton {

/// False if it has printed the help or the version instead.
inline bool parse_flags(CLI::App& app, Names words) {
  try {
    std::ranges::reverse(words);
    app.parse(words);
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& failure) {
    throw Error(Code::usage, failure.what()).hint(fmt::format("see {} --help", app.get_name()));
  }
}

}  // namespace baton
