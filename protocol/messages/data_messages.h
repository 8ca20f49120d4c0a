// The messages about data that stays on its owner's device: what it is like, and how it is fed to the stages.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "baton/engine/losses/loss.h"
#include "baton/engine/samples/partition.h"

namespace baton {

/// Asks an owner what its data is like. `block` is its entry of `data`, as paths, with parts on separate
/// lines, and their values.
struct Describe {
  std::map<std::string, std::string> block;
  uint64_t seed = 0;
  /// For a client: its number in its group, and the partition of which it takes that share. With one client
  /// in the partition, it takes all.
  std::optional<int> client;
  Partition partition;
  bool operator==(const Describe&) const = default;
};

struct FieldDescription {
  std::string name;
  TensorType type;
  bool pictures = false;
  uint64_t checksum = 0;
  /// A checksum of its classes or characters, as in Encoding. The names themselves stay with the owner.
  uint64_t vocabulary = 0;
  bool operator==(const FieldDescription&) const = default;
};

struct SourceDescription {
  std::vector<FieldDescription> fields;
  /// Hashes, if the block has an `id`.
  std::vector<uint64_t> ids;
  int64_t skipped = 0;
};

/// All that the orchestrator learns of owned data.
struct Description {
  BySource<SourceDescription> sources;
};

/// A stage that reads a field, or a term's scale, in one lane of a graph.
struct Route {
  int graph = 0;
  int stage = 0;
  int lane = 0;
  std::string name;
};

/// How an owner feeds its samples to the stages.
struct Feeding {
  Describe request;
  /// Of the description that the run was planned with.
  uint64_t checksum = 0;
  /// The rows that all parties have, in their common order. Empty for all.
  BySource<Ints> rows;
  int64_t batch_size = 1;
  bool shuffle = false;
  uint64_t shuffle_seed = 0;
  std::vector<Route> routes;
  /// The terms that count its labels or mask, by their place in a RunBatch's weights. Of each, only the name
  /// and what counting and checking need cross the wire.
  std::map<int, Loss> terms;
};

}  // namespace baton
