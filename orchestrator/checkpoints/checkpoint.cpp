#include "baton/orchestrator/checkpoints/checkpoint.h"

#include <charconv>
#include "baton/engine/base/checksum.h"

namespace baton {
namespace {

constexpr int64_t kCheckpointVersion = 3;

std::string checksum_of(const Checkpoint& checkpoint) {
  Checksum sum;
  sum.add(std::to_string(checkpoint.step));
  for (const auto& [name, value] : checkpoint.state) sum.add(name).add(value);
  return sum.text();
}

int64_t number(Safetensors& content, const std::string& key) {
  const std::string& text = content.metadata[key];
  int64_t value = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ptr == text.data() + text.size() &&
      value >= 0)
    return value;
  throw error(Code::data, "its '{}' is missing or malformed", key);
}

}  // namespace

std::vector<Safetensors> encode_checkpoint(const Checkpoint& checkpoint, size_t shard_bytes) {
  std::vector<Safetensors> files(1);
  size_t bytes = 0;
  for (const auto& [name, value] : checkpoint.state) {
    if (bytes > 0 && bytes + value.type().bytes() > shard_bytes) {
      files.emplace_back();
      bytes = 0;
    }
    files.back().tensors[name] = value;
    bytes += value.type().bytes();
  }
  // It is written in the oldest version that can hold it. Version 2 added shards, and 3 the clients' files.
  int version = files.size() == 1 ? 1 : 2;
  if (checkpoint.state.contains(kClientFilesKey)) version = 3;
  files[0].metadata = {{"baton_checkpoint", std::to_string(version)},
                       {"step", std::to_string(checkpoint.step)},
                       {"checksum", checksum_of(checkpoint)}};
  if (version > 1) files[0].metadata["files"] = std::to_string(files.size());
  return files;
}

Checkpoint decode_checkpoint(Safetensors first, const std::function<Safetensors(int64_t)>& read_shard) {
  const int64_t version = number(first, "baton_checkpoint");
  if (version > kCheckpointVersion) {
    throw error(Code::unsupported,
                "it has checkpoint format version {}, and this Baton reads up to version {}", version,
                kCheckpointVersion)
        .hint("resume it with the release that wrote it, or a later one");
  }
  Checkpoint checkpoint{number(first, "step"), std::move(first.tensors)};
  const int64_t files = version < 2 ? 1 : number(first, "files");
  for (int64_t shard = 1; shard < files; ++shard) checkpoint.state.merge(read_shard(shard).tensors);
  if (checksum_of(checkpoint) != first.metadata["checksum"])
    throw error(Code::data, "its checksum does not match its content");
  return checkpoint;
}

}  // namespace baton
