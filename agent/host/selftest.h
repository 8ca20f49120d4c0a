// `baton-agent selftest`: what this device has, how fast it is, and whether its kernels are right.
#pragma once

#include "baton/engine/base/spelling.h"

namespace baton {

/// Takes the flags after the word. Returns the exit status.
int selftest(Names words);

}  // namespace baton
