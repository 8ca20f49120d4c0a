// Caches of targets that outlive their run. A file's name is a checksum of all that its content follows from,
// so a run finds either the very bits that it would compute, or nothing.
#pragma once

#include "baton/orchestrator/run/written_answers.h"

namespace baton {

struct KeptCache {
  /// Bytes, as CacheLayout has them.
  Tensor targets;
  WrittenAnswers::Answers answers;
};

/// Empty if the cache is not to be kept. It reads all the teachers' weights.
std::filesystem::path kept_cache_file(const Experiment& experiment, const Segment& filling,
                                      const std::string& arithmetic);

/// Nothing if the file is missing or damaged. The targets refer to it.
std::optional<KeptCache> open_kept_cache(const std::filesystem::path& file, size_t target_bytes);

/// First deletes the caches beside it that were used the longest ago, until all fit in `folder_bytes`.
void write_kept_cache(const std::filesystem::path& file, const KeptCache& cache, int64_t folder_bytes);

}  // namespace baton
