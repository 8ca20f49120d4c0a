// The data that this device owns. It is read here, and only what a plan's routes name goes anywhere.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/engine/data/batches.h"
#include "baton/protocol/ownership.h"

namespace baton {

/// The owner's own rules, which no orchestrator can change.
struct OwnerRules {
  /// The only folders that it reads data from.
  std::vector<std::filesystem::path> folders;
  /// The fields that must not leave.
  std::set<std::string> kept_fields;
};

class OwnedData {
 public:
  explicit OwnedData(OwnerRules rules) : rules_(std::move(rules)) {}

  /// Reads the files afresh.
  Description describe(const Describe& request);

  /// Throws if the plan breaks a rule, the files have changed, or a label does not fit its term.
  void adopt(const Plan& plan);

  struct Batch {
    std::vector<TensorValue> tensors;
    std::map<std::string, double> counts;
  };
  Batch feed(const Order& order);

 private:
  std::filesystem::path locate(const std::filesystem::path& name) const;
  void refuse_leaks(const Plan& plan) const;

  OwnerRules rules_;
  /// Those of the rules, or all if the run lacks one of them.
  std::set<std::string> kept_fields_;
  std::optional<Describe> request_;
  DataBlock data_;
  uint64_t checksum_ = 0;
  Feeding feeding_;
  std::vector<std::vector<Lane>> lanes_;  ///< by graph
  std::array<Batching, 2> batchings_;
  std::vector<BatchOrder> orders_;
};

}  // namespace baton
