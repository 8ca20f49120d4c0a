// What an agent says to its owner.
#pragma once

#include <cstdio>
#include <string>

namespace baton {

/// A line on standard error. A full disk or a closed terminal must not end the agent.
inline void tell(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

}  // namespace baton
