#include "baton/orchestrator/checkpoints/store.h"

#include <algorithm>
#include <charconv>
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

constexpr std::string_view kPrefix = "step-";

std::string file_name(int64_t step) { return fmt::format("{}{:09}.safetensors", kPrefix, step); }

}  // namespace

Names FolderDisk::list() {
  Names names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored))
    names.push_back(entry.path().filename());
  return names;
}

void FolderDisk::write(const std::string& name, const Safetensors& content) {
  make_folder(folder_);
  write_safetensors(folder_ / name, content);
}

void FolderDisk::remove(const std::string& name) {
  std::error_code ignored;
  std::filesystem::remove(folder_ / name, ignored);
}

Ints CheckpointStore::steps() const {
  Ints found;
  for (const std::string& name : disk_.list()) {
    int64_t step = 0;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (name == file_name(step)) found.push_back(step);
  }
  std::ranges::sort(found, std::greater());
  return found;
}

std::optional<Checkpoint> CheckpointStore::load(std::vector<Warning>& warnings) {
  for (const int64_t step : steps()) {
    const std::string name = file_name(step);
    bool is_read = false;
    try {
      Safetensors content = disk_.read(name);
      is_read = true;
      Checkpoint checkpoint = decode_checkpoint(std::move(content));
      last_good_ = name;
      return checkpoint;
    } catch (const Error& failure) {
      // A file that cannot be opened, or is of a newer format, may be sound, and must not be replaced.
      if (failure.code() == (is_read ? Code::unsupported : Code::file))
        throw failure.within("checkpoint " + name);
      warnings.push_back({{},
                          fmt::format("checkpoint {} is damaged, so the run goes on from before it: {}", name,
                                      failure.what())});
    }
  }
  return std::nullopt;
}

void CheckpointStore::save(const Checkpoint& checkpoint) {
  const std::string name = file_name(checkpoint.step);
  disk_.write(name, encode_checkpoint(checkpoint));
  for (const std::string& other : disk_.list()) {
    const bool is_ours =
        other.starts_with(kPrefix) && (other.ends_with(".partial") || other.size() == name.size());
    if (is_ours && other != name && other != last_good_) disk_.remove(other);
  }
  last_good_ = name;
}

}  // namespace baton
