// What a run with DP-SGD has drawn. A draw is the lots and noise of one step, or with clients of one round,
// and is charged once it is ordered. The record outlives any crash, and never says less than the truth. It is
// `identity/draws` in the run folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace baton {

struct DrawRecord {
  /// At most so many draws have been ordered. Where the unit is the client, it is instead the step of the
  /// newest round that clients may have got, and the rest is unused.
  int64_t reserved = 0;
  /// The draws whose results were thrown away. So release N has the draw `N + lost`.
  int64_t lost = 0;
  /// The releases after this one can be replayed with the same bits. Nothing if none can.
  std::optional<int64_t> repeatable_after = 0;
  /// Stands for the secret and the arithmetic with which they can. 0 if those are not known yet.
  int64_t source = 0;

  bool operator==(const DrawRecord&) const = default;
};

/// That of a new run, if the folder has none.
DrawRecord read_draws(const std::filesystem::path& run_folder);
/// Throws if going on after this step, which took so many draws, would void the guarantee.
void check_draws(const std::filesystem::path& run_folder, bool is_of_samples, int64_t step, int64_t draws);
void write_draws(const std::filesystem::path& run_folder, const DrawRecord& record);

}  // namespace baton
