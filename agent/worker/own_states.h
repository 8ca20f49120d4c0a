// Under secure aggregation, a client's optimizer state stays on the disk of the device that has computed it.
// Each turn's state is one file, and the checkpoint has only that file's number, which tells nothing of it.
#pragma once

#include <filesystem>
#include <map>

#include "baton/agent/core/jobs.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

class OwnStates {
 public:
  /// For one start of the orchestrator. It removes no file but its own, since a copy of the run may need
  /// those.
  OwnStates(std::filesystem::path folder, const Secret& secret)
      : folder_(std::move(folder)), secret_(secret) {}

  /// The stages are new, and hold none of these states.
  void forget_held() { held_.clear(); }
  /// Returns its number, once it is on the disk. Removes the files that no checkpoint needs.
  int64_t keep(const Order& order, const TensorMap& state);
  /// Replaces the numbers among the job's tensors by the state that they stand for. Throws if that is gone.
  void resolve(RestoreJob& job);

 private:
  struct Written {
    int64_t step = 0;
    /// A later turn has begun with it, so its round has counted.
    bool has_counted = false;
  };

  std::filesystem::path file_of(int64_t number) const;
  int64_t number_of(const std::string& turn, const TensorMap& state) const;
  TensorMap read(int64_t number) const;
  void prune(std::map<int64_t, Written>& files, int64_t retained_step) const;

  std::filesystem::path folder_;
  Secret secret_;
  /// By copy: its files by their numbers, and the one with which its turn has begun.
  std::map<int, std::map<int64_t, Written>> written_;
  std::map<int, int64_t> held_;
};

}  // namespace baton
