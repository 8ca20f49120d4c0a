// The commands of `baton`. Each returns its exit status or throws an Error.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "baton/orchestrator/experiment/experiment.h"
#include "baton/protocol/address.h"

namespace baton {

struct ExperimentArguments {
  std::filesystem::path file;
  Names overrides;

  /// Prints the experiment's warnings on standard error.
  Experiment load() const;
};

struct RunArguments {
  ExperimentArguments experiment;
  std::filesystem::path out;
  Address listen{"127.0.0.1"};
  std::optional<Address> advertise;
  std::optional<Address> metrics;
};

int run_command(const RunArguments& arguments);
int check_command(const ExperimentArguments& arguments);

}  // namespace baton
