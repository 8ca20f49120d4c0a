// A phase's cached targets, by sample. It is filled in fixed blocks of consecutive samples, so that filling
// it again gives the same bits. It lasts for one phase of one start of the run, in which no teacher or
// transform can change.
#pragma once

#include <filesystem>
#include <set>
#include "baton/orchestrator/schedule/run_schedule.h"

namespace baton {

class TargetCache {
 public:
  /// A cache that spills is a file in `folder` that has no name, and so never outlives the process.
  TargetCache(const Segment& filling, const std::filesystem::path& folder);
  ~TargetCache();
  TargetCache(const TargetCache&) = delete;
  TargetCache& operator=(const TargetCache&) = delete;

  const Segment& filling() const { return filling_; }
  /// The blocks before this one are whole.
  int64_t filled() const { return filled_; }
  bool is_full() const { return filled_ == filling_.end; }

  /// Takes one result of a block. One that does not fit, or comes twice, changes nothing.
  void add(int64_t block, const TensorValue& result);

  bool has(const std::string& name) const { return columns_.contains(name); }
  Tensor gather(const std::string& name, std::span<const int64_t> rows) const;

 private:
  struct Column {
    TensorType row;
    size_t offset = 0;
  };

  const Segment& filling_;
  std::map<std::string, Column> columns_;
  Tensor memory_;
  int descriptor_ = -1;
  int64_t filled_ = 0;
  std::map<int64_t, std::set<std::pair<int, std::string>>> arrived_;  ///< by block: micro-batches and names
};

}  // namespace baton
