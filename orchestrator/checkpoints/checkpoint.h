// Everything that training has changed by one step, keyed by tensor name and not by stage.
#pragma once

#include <functional>

#include "baton/engine/formats/safetensors.h"

namespace baton {

/// The position in the data, the rate and all random numbers follow from the step.
struct Checkpoint {
  int64_t step = 0;
  /// Parameters, statistics and the optimizer's state. Frozen weights come from the experiment.
  TensorMap state;
};

/// Many file systems and stores refuse a file of 4 GiB or more.
inline constexpr size_t kShardBytes = size_t{2} << 30U;

/// In the first file of a checkpoint whose clients' state lies apart: the files that hold it, oldest first.
/// Each row has the step and the checksum of one.
inline constexpr const char* kClientFilesKey = "clients#files";

/// A checkpoint's files are safetensors. The first has the format version, the step and a checksum of all in
/// its metadata. A further one, a shard, begins wherever the next tensor would pass `shard_bytes`.
std::vector<Safetensors> encode_checkpoint(const Checkpoint& checkpoint, size_t shard_bytes = kShardBytes);

/// `read_shard` is asked for the further files, from 1. Throws Code::unsupported for a newer format, and
/// Code::data for damage.
Checkpoint decode_checkpoint(Safetensors first, const std::function<Safetensors(int64_t)>& read_shard);

}  // namespace baton
