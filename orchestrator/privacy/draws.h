// What a run with DP-SGD has drawn. A draw is one step's lot and noise, and is charged once it is ordered.
// The record outlives any crash, and never says less than the truth. It is `identity/draws` in the run
// folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace baton {

struct DrawRecord {
  /// At most so many draws have been ordered.
  int64_t reserved = 0;
  /// The draws whose results were thrown away. So the draw of a step has the number `step + lost`.
  int64_t lost = 0;
  /// The steps after this one can be replayed with the same bits. Nothing if none can.
  std::optional<int64_t> repeatable_after = 0;
};

/// That of a new run, if the folder has none.
DrawRecord read_draws(const std::filesystem::path& run_folder);
void write_draws(const std::filesystem::path& run_folder, const DrawRecord& record);

}  // namespace baton
