#include "baton/orchestrator/checkpoints/store.h"

#include <algorithm>
#include <charconv>
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/manifest.h"

namespace baton {
namespace {

constexpr std::string_view kPrefix = "step-";

std::string file_name(int64_t step) { return fmt::format("{}{:09}.safetensors", kPrefix, step); }

std::string shard_name(int64_t step, int64_t shard) {
  return fmt::format("{}{:09}.{}.safetensors", kPrefix, step, shard);
}

/// Nothing unless the name is exactly that of a checkpoint.
std::optional<int64_t> step_of(const std::string& name) {
  const std::optional<int64_t> step = step_of_any_file(name);
  return step && name == file_name(*step) ? step : std::nullopt;
}

bool has_checkpoint_metadata(const std::filesystem::path& file) {
  constexpr uint64_t kLongestHeader = 100'000'000;
  try {
    const InputFile input(file);
    uint64_t length = 0;
    input.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (length > std::min(input.size(), kLongestHeader)) return false;
    std::string header(length, '\0');
    input.read(sizeof(length), std::as_writable_bytes(std::span(header)));
    return header.find(R"("baton_checkpoint":)") != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

/// Earlier releases wrote no manifest. Their checkpoints are known by their names and their metadata.
Manifest manifest_of(const std::filesystem::path& folder) {
  Manifest manifest(folder);
  if (manifest.is_stored()) return manifest;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    const std::string final_name = Manifest::final_name(name);
    const std::optional<int64_t> step = step_of_any_file(final_name);
    if (!step) continue;
    const bool is_unfinished = name != final_name && !std::filesystem::exists(folder / final_name, ignored);
    if (is_unfinished || (name == final_name && has_checkpoint_metadata(folder / file_name(*step))))
      manifest.adopt(final_name);
  }
  return manifest;
}

}  // namespace

std::optional<int64_t> step_of_any_file(const std::string& name) {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int64_t step = 0;
  int64_t shard = 0;
  const char* end = name.data() + name.size();
  const char* rest = std::from_chars(name.data() + kPrefix.size(), end, step).ptr;
  if (rest != end) std::from_chars(rest + 1, end, shard);
  if (name != (shard == 0 ? file_name(step) : shard_name(step, shard))) return std::nullopt;
  return step;
}

Names FolderDisk::list() {
  Names names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    if (entry.path().filename() != Manifest::kFileName) names.push_back(entry.path().filename());
  }
  return names;
}

void FolderDisk::write(const std::string& name, const Safetensors& content) {
  make_folder(folder_);
  manifest_of(folder_).announce(name);
  write_safetensors(folder_ / name, content);
}

void FolderDisk::remove(const std::string& name) {
  try {
    manifest_of(folder_).remove(name);
  } catch (const Error&) {
    // The file stays, and the next checkpoint tries again.
    return;
  }
}

Ints CheckpointStore::steps() const {
  Ints found;
  for (const std::string& name : disk_.list()) {
    if (const std::optional<int64_t> step = step_of(name)) found.push_back(*step);
  }
  std::ranges::sort(found, std::greater());
  return found;
}

std::optional<Checkpoint> CheckpointStore::load(std::vector<Warning>& warnings) {
  for (const int64_t step : steps()) {
    const std::string name = file_name(step);
    bool is_read = false;
    const auto read_shard = [&](int64_t shard) {
      const std::string file = shard_name(step, shard);
      if (std::ranges::count(disk_.list(), file) == 0)
        throw error(Code::data, "its shard {} is missing", file);
      return disk_.read(file);
    };
    try {
      Safetensors first = disk_.read(name);
      is_read = true;
      Checkpoint checkpoint = decode_checkpoint(std::move(first), read_shard);
      last_good_ = step;
      return checkpoint;
    } catch (const Error& failure) {
      // A file that cannot be opened, or is of a newer format, may be sound, and must not be replaced.
      const bool cannot_open = failure.code() == Code::file;
      const bool is_newer = is_read && failure.code() == Code::unsupported;
      if (cannot_open || is_newer) throw failure.within("checkpoint " + name);
      warnings.push_back({{},
                          fmt::format("checkpoint {} is damaged, so the run goes on from before it: {}", name,
                                      failure.what())});
    }
  }
  return std::nullopt;
}

void CheckpointStore::save(const Checkpoint& checkpoint) {
  const std::vector<Safetensors> files = encode_checkpoint(checkpoint, shard_bytes_);
  // The first file is written last, so that there is no checkpoint until all of it is durable.
  for (int64_t shard = 1; shard < std::ssize(files); ++shard)
    disk_.write(shard_name(checkpoint.step, shard), files[shard]);
  disk_.write(file_name(checkpoint.step), files[0]);
  for (const std::string& name : disk_.list()) {
    const std::optional<int64_t> step = step_of_any_file(name);
    if (step && step != checkpoint.step && step != last_good_) disk_.remove(name);
  }
  last_good_ = checkpoint.step;
}

}  // namespace baton
