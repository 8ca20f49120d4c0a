// Compares one back end with another, kernel by kernel, on the operator cases.
#pragma once

#include <map>
#include "baton/engine/runtime/backend.h"

namespace baton {

struct BackendCheck {
  int64_t kernels = 0;
  /// By primitive: what went wrong first.
  std::map<std::string, std::string> failures;
  /// Not empty if it cannot train at all: its updates, norms, codecs or repeated tasks are wrong.
  std::string fatal;
  /// By fast path: what went wrong. Without them it is still right.
  std::map<std::string, std::string> wrong_paths;

  bool passes() const { return failures.empty() && fatal.empty() && wrong_paths.empty(); }
};

/// Each kernel gets the reference's inputs, so a failure names the one that is wrong. It leaves the wrong
/// fast paths withheld.
BackendCheck check_backend(Backend& backend, Backend& reference);

/// A line for each operator case and for a few steps with each optimizer: a name, and a checksum of all
/// results.
Names case_checksums(Backend& backend);

}  // namespace baton
