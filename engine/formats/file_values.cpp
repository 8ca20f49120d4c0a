#include "baton/engine/formats/file_values.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "baton/engine/formats/narrow_weights.h"

namespace baton {
namespace {

timespec modification_time(const InputFile& file) {
  struct stat status {};
  fstat(file.descriptor(), &status);
  return status.st_mtim;
}

}  // namespace

FileValues::FileValues(const std::filesystem::path& path)
    : file_(path), modified_(modification_time(file_)) {}

void FileValues::read(uint64_t offset, std::span<std::byte> out) const {
  file_.read(offset, out);
  // Afterwards, so that a write which overlaps the reading shows too.
  const timespec now = modification_time(file_);
  if (now.tv_sec != modified_.tv_sec || now.tv_nsec != modified_.tv_nsec)
    throw error(Code::data, "{} was changed while Baton still needed its weights", file_.path().string())
        .hint("leave it as it is during a run, or save the new one under another name");
}

void FileValues::read_ahead(uint64_t offset, size_t bytes) const {
  posix_fadvise(file_.descriptor(), static_cast<off_t>(offset), static_cast<off_t>(bytes),
                POSIX_FADV_WILLNEED);
}

Tensor refer_to_elements(const std::shared_ptr<FileValues>& values, uint64_t offset, StoredType stored,
                         const Shape& shape) {
  const bool is_weight = stored.dtype() == DType::f32 && stored.bytes <= sizeof(float) && !stored.big_endian;
  if (!is_weight || TensorType{DType::f32, shape}.bytes() < kLeastReferredBytes) {
    return read_elements(stored, shape, [&](std::span<std::byte> out) {
      values->read(offset, out);
      offset += out.size();
    });
  }
  DType dtype = DType::f32;
  if (stored.bytes == 2) dtype = stored.kind == StoredType::Kind::bfloat ? DType::bf16 : DType::f16;
  return widened_view(refer_to({dtype, shape}, values, offset));
}

}  // namespace baton
