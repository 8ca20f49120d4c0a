// The data that this device owns. It is read here, and only what a plan's routes name goes anywhere.
#pragma once

#include <filesystem>
#include <optional>

#include "baton/agent/worker/batch_feeder.h"
#include "baton/agent/worker/consent.h"
#include "baton/agent/worker/work_counter.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {

/// Lives as long as the agent stays in a run, so the files are read once for any number of plans. A worker
/// holds the samples of one client at a time, beside any data set that is dealt out to all. All the time that
/// it spends on the files counts as work.
class OwnedData {
 public:
  /// All must outlive it.
  OwnedData(const DeviceLimits& limits, Consent& consent, WorkCounter& work)
      : limits_(limits), consent_(consent), work_(work) {}

  /// Reads the files afresh.
  Description describe(const Describe& request);

  /// Reads the files unless it has done so for the plan's request. Throws if the plan breaks one of the
  /// owner's rules, the files have changed, or a label does not fit its loss term.
  void adopt(const Plan& plan);

  /// Reads the files unless it has done so for this request. Throws if they have changed.
  void hold(const DataShare& wanted);

  using Batch = BatchFeeder::Batch;
  Batch feed(const Order& order);
  /// As in BatchFeeder.
  std::vector<Tensor> gather_ahead(const Prefetcher::MakeTensor& make, int threads);

  /// What it has last taken. Null if there is nothing.
  const DataBlock* data() const { return loaded_ ? &loaded_->data : nullptr; }

 private:
  /// The share for one request.
  struct Loaded {
    Describe request;
    DataBlock data;
    /// Of its description.
    uint64_t checksum = 0;
    /// As fields_to_keep() gives them.
    std::set<std::string> kept_fields;
  };

  std::map<std::filesystem::path, std::set<std::string>> list_files(const Describe& request,
                                                                    const DataAccess& access) const;
  /// Gets the owner's leave first, and notes the reading in its log.
  DataAccess access_to_files(const Describe& request, std::vector<Warning>& warnings) const;
  Description survey(const Describe& request) const;
  DataBlock read(const Describe& request) const;
  Description take_share(const Describe& request);
  void count_loading_as_work(DataBlock& data);
  void turn_to(int share);

  const DeviceLimits& limits_;
  Consent& consent_;
  WorkCounter& work_;
  /// Only a worker keeps all that was read.
  std::optional<ReadData> read_;
  std::optional<Loaded> loaded_;
  /// Of the current plan: its feeding, and the lanes of each graph.
  std::optional<Feeding> feeding_;
  std::vector<std::vector<Lane>> lanes_;
  Secret lot_secret_;
  /// For one of the feeding's shares. It refers to those two, and to the loaded data.
  int share_ = 0;
  std::optional<BatchFeeder> feeder_;
};

}  // namespace baton
