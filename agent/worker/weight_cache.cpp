#include "baton/agent/worker/weight_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <array>

#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file_values.h"

namespace baton {
namespace {

/// It goes by the time of access, because a new time of modification would tell other agents that read the
/// file that it has changed.
void mark_as_used(const InputFile& file) {
  const std::array<timespec, 2> times = {{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  futimens(file.descriptor(), times.data());
}

}  // namespace

std::filesystem::path WeightCache::file_of(uint64_t checksum) const {
  return folder_ / fmt::format("{:016x}", checksum);
}

std::optional<Tensor> WeightCache::find(const TensorType& type, uint64_t checksum) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const auto values = std::make_shared<FileValues>(file_of(checksum));
    const Tensor weight = refer_to(type, values);
    if (Checksum().add(weight).value() != checksum) return std::nullopt;
    mark_as_used(values->file());
    // Each reference holds a file open, which a small weight is not worth.
    return type.bytes() < kLeastReferredBytes ? weight.clone() : weight;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// A file that is in use can go too: it stays readable for whoever has it open.
void WeightCache::make_room(int64_t bytes) const {
  std::multimap<std::pair<int64_t, int64_t>, std::pair<std::filesystem::path, int64_t>> by_use;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    struct stat status {};
    if (lstat(entry.path().c_str(), &status) != 0) continue;
    by_use.insert({{status.st_atim.tv_sec, status.st_atim.tv_nsec}, {entry.path(), status.st_size}});
    bytes += status.st_size;
  }
  for (const auto& [used, file] : by_use) {
    if (bytes <= most_bytes_) break;
    if (std::filesystem::remove(file.first, ignored)) bytes -= file.second;
  }
}

Tensor WeightCache::keep(const Tensor& value, uint64_t checksum) const {
  const auto bytes = static_cast<int64_t>(value.type().bytes());
  if (folder_.empty() || bytes > most_bytes_) return value;
  try {
    make_folder(folder_);
    make_room(bytes);
    write_tensors(file_of(checksum), {value}, Readers::owner);
  } catch (const Error&) {
    // A full disk costs only another download.
    return value;
  }
  return find(value.type(), checksum).value_or(value);
}

}  // namespace baton
