// What a device's owner allows its agent, and where the agent keeps things.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "baton/agent/worker/permissions.h"
#include "baton/engine/formats/spool.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

/// The owner's rules for its data, which no orchestrator can change.
struct OwnerRules {
  /// The only folders that the agent reads data from.
  std::vector<std::filesystem::path> folders;
  /// The fields that must not leave the device.
  std::set<std::string> kept_fields;
  /// For --approve: puts a question to the owner, and returns whether the answer is yes. Else empty.
  std::function<bool(const std::string& question)> ask;
  /// The file of what needs no question. Empty if there is none.
  std::filesystem::path policy;
};

/// In the folder that an owner keeps of a run.
inline constexpr const char* kApprovalsFile = "approved.txt";
inline constexpr const char* kOwnerLogFile = "log.jsonl";

/// Between these and the experiment's Resources, the lower limit wins; 0 is no limit.
struct DeviceLimits {
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  OwnerRules owner;
  /// The folder of this run's kept shares.
  std::filesystem::path shares;
  /// The seed of the device's noise in this run.
  uint64_t secret = 0;
  /// The file that caches the times of its kernels.
  std::filesystem::path times;
  int gpu = 0;
  /// The file that caches its CheckedPictures.
  std::filesystem::path checked_pictures;
  /// The folder of its WeightCache, and the most that this may take.
  std::filesystem::path weights;
  int64_t cache_bytes = int64_t{16} << 30U;
  /// For its snapshots and uploads. Its links put what arrives into the same one.
  Spool spool;
  /// The folder of what its owner keeps of this run: the log, the approvals, and the final model or answers.
  std::filesystem::path record;
  /// An owner draws its lots and their noise from this, and blinds its ids with it.
  Secret privacy_secret;
  /// A secret that only it and the agent with this key can work out.
  std::function<Secret(const std::string& key)> agree_with;
  /// Adds a line to that log. Any thread may call it.
  std::function<void(const std::string& event, const Permissions& what)> note = [](const auto&, const auto&) {
  };

  /// The limit on memory, or what its machine and its control group allow if that is less.
  int64_t usable_bytes() const;
};

/// The runs that share a token each have a folder beside the token's. `lineage` is as in a Plan.
std::filesystem::path folder_of_run(std::filesystem::path of_token, const std::string& lineage);

/// The stricter of two limits, of which 0 is none.
template <typename T>
T lower_limit(T a, T b) {
  if (a > 0 && b > 0) return std::min(a, b);
  return std::max({a, b, T{0}});
}

}  // namespace baton
