// What a run was trained from, as its folder records it in sources.json: the fields' types, so that the model
// can be built again without the data, and checksums, so that a change is noticed.
#pragma once

#include <filesystem>
#include <map>
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// This and a device's name form the key of that owner's `coding` among the checksums.
inline constexpr const char* kCodingSource = "the training data on ";
/// The same for the checksum of all its data.
inline constexpr const char* kDataSource = "the data on ";
inline constexpr const char* kGroupSource = "the group of clients, or their layers,";
/// The same for a schedule's table, with the number of its steps. A run that gets another length may have
/// other rates, as it does under any schedule.
inline constexpr const char* kRatesSource = "the table of learning rates for ";

struct Sources {
  /// The training data's fields, with their types and encodings but no values.
  Dataset data;
  /// By what they cover, such as "data.train.input" or "models.net.onnx".
  std::map<std::string, std::string> checksums;
  /// The models that the last phase trains.
  Names students;
  /// Each model's task, as a ModelCard has it.
  std::map<std::string, std::string> tasks;
  Agreement agreement;
  /// In their order. Empty without any, or if an earlier release wrote the file.
  Names clients;

  StoredPreparation preparation() const;
};

/// As Sources::checksums has them.
std::string checksum_text(uint64_t checksum);

/// What kGroupSource has for a group that ends with this client.
std::string group_checksum(const Experiment& experiment, const std::string& last_client);

/// Covers only the fields whose values the experiment holds.
Sources sources_of(const Experiment& experiment);

void write_sources(const std::filesystem::path& folder, const Sources& sources);
Sources read_sources(const std::filesystem::path& folder);

}  // namespace baton
