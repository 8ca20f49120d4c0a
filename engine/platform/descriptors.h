// The process's limit on open files and sockets (`ulimit -n`).
#pragma once

#include <cstdint>

namespace baton {

int64_t descriptor_limit();

/// Raises the soft limit towards the hard one. It is for a program's main: a host application may use
/// select(), which breaks on descriptors above 1023.
void raise_descriptor_limit();

}  // namespace baton
