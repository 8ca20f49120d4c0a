// Included before every source file of the protocol, the generated one too.
#pragma once

#include <kj/string.h>

// Cap'n Proto 0.9 leaves these two to C++20's reversed operators, which Clang 16 and later do not apply here.
namespace capnp {
inline bool operator==(const char* a, const kj::StringPtr& b) { return b.operator==(kj::StringPtr(a)); }
inline bool operator!=(const char* a, const kj::StringPtr& b) { return !b.operator==(kj::StringPtr(a)); }
}  // namespace capnp
