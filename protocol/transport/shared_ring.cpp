#include "baton/protocol/transport/shared_ring.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>
#include <atomic>
#include <filesystem>

#include "baton/engine/base/error.h"
#include "baton/protocol/transport/keys.h"

namespace baton {
namespace {

constexpr std::string_view kNamePrefix = "baton-link-";

std::atomic<int>& count_of_rings(bool are_written) {
  static std::atomic<int> written = 0;
  static std::atomic<int> read = 0;
  return are_written ? written : read;
}

}  // namespace

SharedRing::SharedRing(int descriptor, std::string name, char* mapping)
    : descriptor_(descriptor), name_(std::move(name)), mapping_(mapping) {
  ++count_of_rings(mapping_ != nullptr);
}

SharedRing::~SharedRing() {
  --count_of_rings(mapping_ != nullptr);
  if (mapping_ != nullptr) munmap(mapping_, kBytes);
  close(descriptor_);
}

std::unique_ptr<SharedRing> SharedRing::create() {
  if (count_of_rings(true) >= kMostEachWay) return nullptr;
  std::string name = fmt::format("{:016x}{:016x}", random_number(), random_number());
  const int descriptor =
      memfd_create(fmt::format("{}{}", kNamePrefix, name).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor < 0) return nullptr;
  const bool has_size =
      ftruncate(descriptor, kBytes) == 0 && fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
  void* mapping =
      has_size ? mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (mapping == MAP_FAILED) {
    close(descriptor);
    return nullptr;
  }
  return std::unique_ptr<SharedRing>(
      new SharedRing(descriptor, std::move(name), static_cast<char*>(mapping)));
}

std::unique_ptr<SharedRing> SharedRing::open(const RingOffer& offer) {
  if (count_of_rings(false) >= kMostEachWay) return nullptr;
  // O_PATH only holds on to the file, whatever it is. It is opened once it is known to be the ring.
  const int held =
      ::open(fmt::format("/proc/{}/fd/{}", offer.process, offer.descriptor).c_str(), O_PATH | O_CLOEXEC);
  if (held < 0) return nullptr;
  const std::string own_path = fmt::format("/proc/self/fd/{}", held);
  std::error_code unreadable;
  const bool is_ring = std::filesystem::read_symlink(own_path, unreadable).native() ==
                       fmt::format("/memfd:{}{} (deleted)", kNamePrefix, offer.name);
  const int descriptor = is_ring ? ::open(own_path.c_str(), O_RDONLY | O_CLOEXEC) : -1;
  close(held);
  if (descriptor < 0) return nullptr;
  return std::unique_ptr<SharedRing>(new SharedRing(descriptor, offer.name, nullptr));
}

RingOffer SharedRing::offer() const {
  return {.process = getpid(), .descriptor = descriptor_, .name = name_};
}

std::array<std::span<char>, 2> SharedRing::places(uint64_t position, size_t bytes) const {
  BATON_CHECK(mapping_ != nullptr && bytes <= kBytes);
  const size_t before_end = std::min<size_t>(bytes, kBytes - (position % kBytes));
  return {std::span(mapping_ + (position % kBytes), before_end), std::span(mapping_, bytes - before_end)};
}

bool SharedRing::read(uint64_t position, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const size_t offset = position % kBytes;
    const ssize_t count =
        pread(descriptor_, bytes.data(), std::min(bytes.size(), kBytes - offset), static_cast<off_t>(offset));
    if (count <= 0) return false;
    position += count;
    bytes = bytes.subspan(count);
  }
  return true;
}

}  // namespace baton
