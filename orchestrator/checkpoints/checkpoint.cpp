#include "baton/orchestrator/checkpoints/checkpoint.h"

#include <charconv>
#include "baton/engine/base/checksum.h"

namespace baton {
namespace {

constexpr int64_t kCheckpointVersion = 1;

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

Safetensors encode_checkpoint(const Checkpoint& checkpoint) {
  return {checkpoint.state,
          {{"baton_checkpoint", std::to_string(kCheckpointVersion)},
           {"step", std::to_string(checkpoint.step)},
           {"checksum", checksum_of(checkpoint)}}};
}

Checkpoint decode_checkpoint(Safetensors content) {
  if (const int64_t version = number(content, "baton_checkpoint"); version > kCheckpointVersion) {
    throw error(Code::unsupported,
                "it has checkpoint format version {}, and this Baton reads up to version {}", version,
                kCheckpointVersion)
        .hint("resume it with the release that wrote it, or a later one");
  }
  Checkpoint checkpoint{number(content, "step"), std::move(content.tensors)};
  if (checksum_of(checkpoint) != content.metadata["checksum"])
    throw error(Code::data, "its checksum does not match its content");
  return checkpoint;
}

}  // namespace baton
