// The frozen weights that an agent has been sent, kept on its disk from run to run. Each is a file that is
// named after its checksum, and is checked against that whenever a plan takes it. So nothing in the folder
// has to be trusted, and all of it may be deleted.
#pragma once

#include <filesystem>
#include <optional>

#include "baton/engine/base/tensor.h"

namespace baton {

class WeightCache {
 public:
  /// Without a folder it keeps nothing.
  WeightCache(std::filesystem::path folder, int64_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// A reference to the weight. Nothing if it is not there, or damaged.
  std::optional<Tensor> find(const TensorType& type, uint64_t checksum) const;
  /// Returns a reference to its copy, or `value` itself if there is no room. The weights that were used
  /// longest ago make way.
  Tensor keep(const Tensor& value, uint64_t checksum) const;

 private:
  std::filesystem::path file_of(uint64_t checksum) const;
  void make_room(int64_t bytes) const;

  std::filesystem::path folder_;
  int64_t most_bytes_;
};

}  // namespace baton
