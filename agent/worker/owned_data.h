// The data that this device owns. It is read here, and only what a plan's routes name goes anywhere.
#pragma once

#include <filesystem>
#include <optional>

#include "baton/agent/worker/batch_feeder.h"
#include "baton/agent/worker/device_limits.h"
#include "baton/agent/worker/work_counter.h"

namespace baton {

/// Lives as long as the agent stays in a run, so the files are read once for any number of plans. All the
/// time that it spends on them counts as work.
class OwnedData {
 public:
  /// Both must outlive it.
  OwnedData(const DeviceLimits& limits, WorkCounter& work) : limits_(limits), work_(work) {}

  /// Reads the files afresh.
  Description describe(const Describe& request);

  /// Reads the files unless it has done so for the plan's request. Throws if the plan breaks one of the
  /// owner's rules, the files have changed, or a label does not fit its loss term.
  void adopt(const Plan& plan);

  using Batch = BatchFeeder::Batch;
  Batch feed(const Order& order);
  /// As in BatchFeeder.
  std::vector<Tensor> gather_ahead();

 private:
  /// What was read for one request.
  struct Loaded {
    Describe request;
    DataBlock data;
    /// Of its description.
    uint64_t checksum = 0;
    /// As fields_to_keep() gives them.
    std::set<std::string> kept_fields;
  };

  DataAccess access_to_files(std::vector<Warning>& warnings) const;
  Description survey(const Describe& request) const;
  DataBlock read(const Describe& request) const;
  void count_loading_as_work(DataBlock& data);

  const DeviceLimits& limits_;
  WorkCounter& work_;
  std::optional<Loaded> loaded_;
  /// Of the current plan. It refers to the loaded data.
  std::optional<BatchFeeder> feeder_;
};

}  // namespace baton
