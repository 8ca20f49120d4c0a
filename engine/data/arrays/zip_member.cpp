#include "baton/engine/data/arrays/zip_member.h"

#include <zip.h>
#include "baton/engine/base/error.h"

namespace baton {

ZipMember::ZipMember(const std::filesystem::path& archive)
    : archive_(zip_open(archive.c_str(), ZIP_RDONLY, nullptr), zip_discard), file_(nullptr, zip_fclose) {
  if (!archive_) throw error(Code::data, "is a damaged .npz archive");
}

Names ZipMember::names() const {
  Names found;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    if (const char* name = zip_get_name(archive_.get(), index, 0)) found.emplace_back(name);
  }
  return found;
}

void ZipMember::open(const std::string& name) {
  zip_stat_t status{};
  if (zip_stat(archive_.get(), name.c_str(), 0, &status) == 0)
    file_.reset(zip_fopen_index(archive_.get(), status.index, 0));
  if (!file_)
    throw error(Code::data, "is damaged: '{}' cannot be unpacked: {}", name, zip_strerror(archive_.get()));
  size_ = status.size;
  is_stored_ = status.comp_method == ZIP_CM_STORE;
}

size_t ZipMember::read(std::span<std::byte> out) {
  size_t done = 0;
  while (done < out.size()) {
    const zip_int64_t count = zip_fread(file_.get(), out.data() + done, out.size() - done);
    if (count < 0)
      throw error(Code::data, "is damaged: its array cannot be unpacked: {}", zip_file_strerror(file_.get()));
    if (count == 0) break;
    done += count;
  }
  return done;
}

void ZipMember::read_at(uint64_t offset, std::span<std::byte> out) {
  const std::scoped_lock lock(mutex_);
  if (zip_fseek(file_.get(), static_cast<zip_int64_t>(offset), SEEK_SET) != 0 || read(out) < out.size())
    throw error(Code::data, "an .npz archive is damaged, or has changed since the run began");
}

}  // namespace baton
