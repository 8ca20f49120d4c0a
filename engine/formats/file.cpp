#include "baton/engine/formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "baton/engine/base/checksum.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

bool write_all(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
  }
  return true;
}

/// A rename is durable only once its folder is synced.
void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

// Non-blocking, so that opening a named pipe fails below instead of waiting for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw error(Code::file, "cannot read {}: {}", path_.string(), errno_text());
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw error(Code::file, "cannot read {}: it is {}", path_.string(),
                S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(uint64_t offset, std::span<std::byte> out) const {
  const uint64_t end = offset + out.size();
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(end - out.size()));
    if (count == 0)
      throw error(Code::data, "{} is truncated: it has {} bytes, but needs {}", path_.string(), size_, end);
    if (count < 0 && errno != EINTR)
      throw error(Code::file, "cannot read {}: {}", path_.string(), errno_text());
    out = out.subspan(std::max<ssize_t>(count, 0));
  }
}

std::string read_text_file(const std::filesystem::path& path, uint64_t limit_bytes) {
  const InputFile file(path);
  if (file.size() > limit_bytes) {
    throw error(Code::limit, "{} has {} bytes; the limit is {}", path.string(), file.size(),
                format_bytes(static_cast<double>(limit_bytes)));
  }
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

uint64_t file_checksum(const std::filesystem::path& path) {
  const InputFile file(path);
  std::vector<std::byte> block(1 << 20);
  Checksum sum;
  for (uint64_t offset = 0; offset < file.size(); offset += block.size()) {
    const auto part = std::span(block).first(std::min<uint64_t>(block.size(), file.size() - offset));
    file.read(offset, part);
    sum.add(part);
  }
  return sum.value();
}

void write_file(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& pieces,
                Readers readers) {
  const std::string temporary = fmt::format("{}.{}.partial", path.string(), getpid());
  unlink(temporary.c_str());
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              readers == Readers::owner ? 0600 : 0666);
  bool good = descriptor >= 0;
  for (const auto piece : pieces) good = good && write_all(descriptor, piece);
  good = good && fsync(descriptor) == 0 && rename(temporary.c_str(), path.c_str()) == 0;
  const std::string reason = errno_text();
  if (descriptor >= 0) close(descriptor);
  if (!good) {
    unlink(temporary.c_str());
    throw error(Code::write, "cannot write {}: {}", path.string(), reason);
  }
  sync_folder(path.parent_path());
}

void write_text_file(const std::filesystem::path& path, std::string_view text, Readers readers) {
  write_file(path, {std::as_bytes(std::span(text))}, readers);
}

void make_folder(const std::filesystem::path& path) {
  std::error_code failure;
  std::filesystem::create_directories(path, failure);
  if (failure) throw error(Code::file, "cannot make the folder {}: {}", path.string(), failure.message());
}

}  // namespace baton
