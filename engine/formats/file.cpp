#include "baton/engine/formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "baton/engine/base/checksum.h"
#include "baton/engine/base/reference.h"
#include "baton/engine/base/units.h"
#include "baton/engine/formats/paths.h"
#include "baton/engine/platform/interruption.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

using Pieces = std::vector<Tensor>;

/// As open(). A burst of connections can take every descriptor for a moment, until the listener has closed
/// them again, and that must not cost a checkpoint or a result.
int open_file(const std::filesystem::path& path, int flags, mode_t mode = 0) {
  constexpr double kPatienceMs = 2000;
  const double deadline_ms = monotonic_ms() + kPatienceMs;
  while (true) {
    const int descriptor = again_if_interrupted([&] { return open(path.c_str(), flags | O_CLOEXEC, mode); });
    if (descriptor >= 0 || errno != EMFILE || monotonic_ms() > deadline_ms) return descriptor;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

/// Throws Code::write, with the cause from errno, unless the system call has worked.
void require_written(bool has_worked, const std::filesystem::path& path) {
  if (!has_worked) throw error(Code::write, "cannot write {}: {}", path.string(), errno_text());
}

/// Closes the file also when writing, or reading a piece, throws.
class OutputFile {
 public:
  /// Errors name `shown`.
  OutputFile(int descriptor, const std::filesystem::path& shown) : descriptor_(descriptor), shown_(shown) {
    require_written(descriptor >= 0, shown);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { close(descriptor_); }

  int descriptor() const { return descriptor_; }
  void append(const Pieces& pieces) const {
    for (const Tensor& piece : pieces) {
      for_each_block(piece, [&](std::span<const std::byte> bytes) {
        while (!bytes.empty()) {
          const ssize_t written =
              again_if_interrupted([&] { return write(descriptor_, bytes.data(), bytes.size()); });
          require_written(written >= 0, shown_);
          bytes = bytes.subspan(written);
        }
      });
    }
  }

 private:
  int descriptor_;
  const std::filesystem::path& shown_;
};

bool sync_file(int descriptor) {
  return again_if_interrupted([&] { return fsync(descriptor); }) == 0;
}

/// A rename is durable only once its folder is synced.
void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = open_file(folder, O_RDONLY | O_DIRECTORY);
  if (descriptor < 0) return;
  sync_file(descriptor);
  close(descriptor);
}

/// For a FIFO or a device, which a rename would destroy. Opening a FIFO waits for its reader.
void write_in_place(const std::filesystem::path& path, const Pieces& pieces) {
  OutputFile(open_file(path, O_WRONLY | O_NOCTTY), path).append(pieces);
}

void replace_atomically(const std::filesystem::path& path, const Pieces& pieces, mode_t mode) {
  const std::filesystem::path target = real_path(path);
  const std::string temporary = fmt::format("{}.{}.partial", target.string(), getpid());
  unlink(temporary.c_str());
  try {
    const OutputFile file(open_file(temporary, O_WRONLY | O_CREAT | O_EXCL, mode), path);
    file.append(pieces);
    require_written(sync_file(file.descriptor()) && rename(temporary.c_str(), target.c_str()) == 0, path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  sync_folder(target.parent_path());
}

}  // namespace

// Non-blocking, so that opening a named pipe fails below instead of waiting for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open_file(path_, O_RDONLY | O_NONBLOCK)) {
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
  share_thread();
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

void write_tensors(const std::filesystem::path& path, const Pieces& pieces, Readers readers) {
  mode_t mode = readers == Readers::owner ? 0600 : 0666;
  struct stat existing {};
  if (stat(path.c_str(), &existing) == 0) {
    if (!S_ISREG(existing.st_mode)) return write_in_place(path, pieces);
    // A file that its owner has made private stays so.
    mode &= existing.st_mode | 0600U;
  } else if (errno == ELOOP) {
    throw error(Code::write, "cannot write {}: {}", path.string(), errno_text());
  }
  replace_atomically(path, pieces, mode);
}

void write_file(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& pieces,
                Readers readers) {
  Pieces views;
  for (const std::span<const std::byte> piece : pieces)
    views.push_back(Tensor::wrap({DType::u8, {std::ssize(piece)}}, const_cast<std::byte*>(piece.data())));
  write_tensors(path, views, readers);
}

Tensor tensor_of_bytes(std::string_view bytes) {
  Tensor tensor({DType::u8, {std::ssize(bytes)}});
  tensor.write(0, std::as_bytes(std::span(bytes)));
  return tensor;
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
