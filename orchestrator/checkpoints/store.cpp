#include "baton/orchestrator/checkpoints/store.h"

#include <algorithm>
#include <charconv>
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/manifest.h"

namespace baton {
namespace {

constexpr std::string_view kPrefix = "step-";

constexpr std::string_view kClientsPrefix = "clients-";

/// Shard 0 is the first file.
std::string file_name(int64_t step, int64_t shard = 0, std::string_view prefix = kPrefix) {
  return fmt::format("{}{:09}{}.safetensors", prefix, step, shard == 0 ? "" : fmt::format(".{}", shard));
}

/// That of the file's own metadata, which decoding has checked or will.
int64_t checksum_in(Safetensors& first) {
  return static_cast<int64_t>(std::strtoull(first.metadata["checksum"].c_str(), nullptr, 16));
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
  const std::string_view prefix = name.starts_with(kClientsPrefix) ? kClientsPrefix : kPrefix;
  if (!name.starts_with(prefix)) return std::nullopt;
  int64_t step = 0;
  int64_t shard = 0;
  const char* end = name.data() + name.size();
  const char* rest = std::from_chars(name.data() + prefix.size(), end, step).ptr;
  if (rest != end) std::from_chars(rest + 1, end, shard);
  if (name != file_name(step, shard, prefix)) return std::nullopt;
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

Checkpoint CheckpointStore::read(std::string_view prefix, int64_t step, Safetensors first) {
  return decode_checkpoint(std::move(first), [&](int64_t shard) {
    const std::string file = file_name(step, shard, prefix);
    if (std::ranges::count(disk_.list(), file) == 0) throw error(Code::data, "its shard {} is missing", file);
    return disk_.read(file);
  });
}

ClientFiles CheckpointStore::read_clients(Checkpoint& checkpoint) {
  ClientFiles files;
  const auto entry = checkpoint.state.extract(kClientFilesKey);
  if (entry.empty()) return files;
  const Tensor list = entry.mapped().moved_to(nullptr);
  if (list.dtype() != DType::i64 || list.elements() % 2 != 0)
    throw error(Code::data, "its '{}' is malformed", kClientFilesKey);
  const Names present = disk_.list();
  for (int64_t at = 0; at < list.elements(); at += 2) {
    const int64_t step = list.values<int64_t>()[at];
    const int64_t checksum = list.values<int64_t>()[at + 1];
    const std::string name = file_name(step, 0, kClientsPrefix);
    if (std::ranges::count(present, name) == 0) throw error(Code::data, "its file {} is missing", name);
    Safetensors first = disk_.read(name);
    if (checksum_in(first) != checksum) throw error(Code::data, "its file {} has been replaced", name);
    const Checkpoint file = read(kClientsPrefix, step, std::move(first));
    files.add(file, checksum);
    for (const auto& [key, value] : file.state) checkpoint.state[key] = value;
  }
  return files;
}

std::optional<Checkpoint> CheckpointStore::load(std::vector<Warning>& warnings) {
  for (const int64_t step : steps()) {
    const std::string name = file_name(step);
    bool is_read = false;
    try {
      Safetensors first = disk_.read(name);
      is_read = true;
      Checkpoint checkpoint = read(kPrefix, step, std::move(first));
      clients_ = read_clients(checkpoint);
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

int64_t CheckpointStore::write(std::string_view prefix, const Checkpoint& content) {
  std::vector<Safetensors> files = encode_checkpoint(content, shard_bytes_);
  // The first file is written last, so that there is no checkpoint until all of it is durable.
  for (int64_t shard = 1; shard < std::ssize(files); ++shard)
    disk_.write(file_name(content.step, shard, prefix), files[shard]);
  disk_.write(file_name(content.step, 0, prefix), files[0]);
  return checksum_in(files[0]);
}

void CheckpointStore::save(const Checkpoint& checkpoint) {
  constexpr size_t kLeastApartBytes = 16 << 20;
  auto [common, changed, clients] = clients_.divide(checkpoint, std::min(kLeastApartBytes, shard_bytes_));
  if (!changed.state.empty()) clients.add(changed, write(kClientsPrefix, changed));
  if (const Tensor list = clients.list(); list.defined()) common.state[kClientFilesKey] = list;
  write(kPrefix, common);
  for (const std::string& name : disk_.list()) {
    const std::optional<int64_t> step = step_of_any_file(name);
    if (!step) continue;
    const bool is_needed = name.starts_with(kClientsPrefix) ? clients.has(*step) || clients_.has(*step)
                                                            : step == checkpoint.step || step == last_good_;
    if (!is_needed) disk_.remove(name);
  }
  clients_ = std::move(clients);
  last_good_ = checkpoint.step;
}

}  // namespace baton
