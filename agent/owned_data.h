// The data that this device owns. It is read here, and only what a plan's routes name goes anywhere.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/engine/data/batches.h"
#include "baton/engine/data/prefetcher.h"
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
  void find_kept_fields();
  void refuse_leaks(const Plan& plan) const;
  Prefetcher::Batch batch_of(Source source, int64_t number);

  OwnerRules rules_;
  /// Those of the rules and what the same table or text gives, or all if the run lacks one of them.
  std::set<std::string> kept_fields_;
  std::optional<Describe> request_;
  DataBlock data_;
  uint64_t checksum_ = 0;
  Feeding feeding_;
  std::vector<std::vector<Lane>> lanes_;  ///< by graph
  BySource<Batching> batchings_;
  std::vector<BatchOrder> orders_;
  std::unique_ptr<Prefetcher> prefetcher_;
};

}  // namespace baton
