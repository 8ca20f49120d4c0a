#include "baton/orchestrator/checkpoints/store.h"

#include <algorithm>
#include <charconv>
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/manifest.h"

namespace baton {
namespace {

constexpr std::string_view kPrefix = "step-";

std::string file_name(int64_t step) { return fmt::format("{}{:09}.safetensors", kPrefix, step); }

/// Nothing unless the name is exactly that of a checkpoint.
std::optional<int64_t> step_of(const std::string& name) {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int64_t step = 0;
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  if (name != file_name(step)) return std::nullopt;
  return step;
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
    if (!step_of(final_name)) continue;
    const bool is_unfinished = name != final_name && !std::filesystem::exists(folder / final_name, ignored);
    if (is_unfinished || (name == final_name && has_checkpoint_metadata(entry))) manifest.adopt(final_name);
  }
  return manifest;
}

}  // namespace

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
    try {
      Safetensors content = disk_.read(name);
      is_read = true;
      Checkpoint checkpoint = decode_checkpoint(std::move(content));
      last_good_ = name;
      return checkpoint;
    } catch (const Error& failure) {
      // A file that cannot be opened, or is of a newer format, may be sound, and must not be replaced.
      const bool cannot_open = !is_read && failure.code() == Code::file;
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
  const std::string name = file_name(checkpoint.step);
  disk_.write(name, encode_checkpoint(checkpoint));
  for (const int64_t step : steps()) {
    const std::string other = file_name(step);
    if (other != name && other != last_good_) disk_.remove(other);
  }
  last_good_ = name;
}

}  // namespace baton
