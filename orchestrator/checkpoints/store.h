// A run's checkpoints on disk: the newest two good ones.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/engine/base/spelling.h"
#include "baton/orchestrator/checkpoints/client_files.h"

namespace baton {

/// The step of a checkpoint's first file, of one of its shards, or of a file of the clients' state. Nothing
/// for any other name.
std::optional<int64_t> step_of_any_file(const std::string& name);

/// A folder of files. The simulation has one that crashes and forgets.
class Disk {
 public:
  virtual ~Disk() = default;
  virtual Names list() = 0;
  virtual Safetensors read(const std::string& name) = 0;
  /// The file is durable when this returns. If it throws, a file of that name is as it was.
  virtual void write(const std::string& name, const Safetensors& content) = 0;
  /// Never throws, and need not be durable.
  virtual void remove(const std::string& name) = 0;
};

/// It keeps a manifest of the files that it has written, and remove() leaves any other file alone.
class FolderDisk final : public Disk {
 public:
  explicit FolderDisk(std::filesystem::path folder) : folder_(std::move(folder)) {}
  Names list() override;
  Safetensors read(const std::string& name) override { return open_safetensors(folder_ / name); }
  void write(const std::string& name, const Safetensors& content) override;
  void remove(const std::string& name) override;

 private:
  std::filesystem::path folder_;
};

class CheckpointStore {
 public:
  explicit CheckpointStore(Disk& disk, size_t shard_bytes = kShardBytes)
      : disk_(disk), shard_bytes_(shard_bytes) {}

  /// The newest that is not damaged, if any, with references into its files. Adds a warning for each that it
  /// passes over.
  std::optional<Checkpoint> load(std::vector<Warning>& warnings);

  /// Once the checkpoint is durable, it removes all others but the last good one.
  void save(const Checkpoint& checkpoint);

  /// The steps that the files' names give, newest first. Nothing is read.
  Ints steps() const;

 private:
  /// `prefix` begins the names of the files. Writing gives their checksum.
  int64_t write(std::string_view prefix, const Checkpoint& content);
  Checkpoint read(std::string_view prefix, int64_t step, Safetensors first);
  ClientFiles read_clients(Checkpoint& checkpoint);

  Disk& disk_;
  size_t shard_bytes_;
  /// Those of the last good checkpoint.
  ClientFiles clients_;
  std::optional<int64_t> last_good_;
};

}  // namespace baton
