// The orchestrator's calls, with their options in JSON.
#pragma once

#include "messages.h"
#include "tensors.h"

namespace baton::capi {

/// What a job has beside its options.
struct JobContext {
  Supplies supplies;
  UserRule rule;
  TensorMap inputs;
  Mailbox mailbox;
  StopSource stop;
};

struct JobResult {
  std::string json = "{}";
  baton_tensors tensors;
};

/// Does the work on the calling thread. It throws its failure, or Cancelled.
using Command = std::function<JobResult(JobContext&)>;

/// Throws for an unknown command, or a mistake in its options.
Command read_command(const std::string& name, const std::string& options);

}  // namespace baton::capi
