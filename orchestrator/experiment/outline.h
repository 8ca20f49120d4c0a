// What is known of an experiment before its owners have described their data. It is enough to admit agents
// and to ask them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

struct Outline {
  std::vector<Device> devices;
  Recovery recovery;
  /// What to ask each owner whose files are not on this machine, by device.
  std::map<std::string, Describe> questions;
  /// Where the experiment names each of those owners.
  std::map<std::string, SourceLocation> places;
  /// The other parties of a vertical split, whose files are on this machine.
  std::map<std::string, Describe> local_parties;
  bool has_clients = false;
  /// Theirs: how many must answer before the experiment is read.
  std::optional<int64_t> quorum;
  /// Above 0 if the statistics in their surveys are to be summed securely.
  int statistics_threshold = 0;
};

/// Reads no data. Relative paths in `document` start at `folder`.
Outline read_outline(Setting document, const std::filesystem::path& folder,
                     const std::optional<StoredPreparation>& stored = {});
/// Of an experiment whose devices and recovery are read, with these owners.
Outline outline_with(const Experiment& experiment, const std::vector<OwnedBlock>& owners);

}  // namespace baton
