#include "baton/protocol/transport/shared_ring.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>
#include <atomic>
#include <filesystem>

#include "baton/protocol/transport/keys.h"

namespace baton {
namespace {

constexpr int kMostRings = 32;
constexpr std::string_view kNamePrefix = "baton-link-";

std::atomic<int>& open_rings() {
  static std::atomic<int> count = 0;
  return count;
}

/// Calls pread or pwrite, twice if the bytes go round the ring's end.
template <typename Char, typename Transfer>
bool transfer_all(Transfer transfer, int descriptor, size_t size, uint64_t position, std::span<Char> bytes) {
  while (!bytes.empty()) {
    const size_t offset = position % size;
    const ssize_t moved =
        transfer(descriptor, bytes.data(), std::min(bytes.size(), size - offset), static_cast<off_t>(offset));
    if (moved <= 0) return false;
    position += moved;
    bytes = bytes.subspan(moved);
  }
  return true;
}

}  // namespace

SharedRing::SharedRing(int descriptor, std::string name, size_t bytes)
    : descriptor_(descriptor), name_(std::move(name)), size_(bytes) {
  ++open_rings();
}

SharedRing::~SharedRing() {
  close(descriptor_);
  --open_rings();
}

std::unique_ptr<SharedRing> SharedRing::create(size_t bytes) {
  if (open_rings() >= kMostRings) return nullptr;
  std::string name = fmt::format("{:016x}{:016x}", random_number(), random_number());
  const int descriptor = memfd_create(fmt::format("{}{}", kNamePrefix, name).c_str(), MFD_CLOEXEC);
  if (descriptor < 0) return nullptr;
  return std::unique_ptr<SharedRing>(new SharedRing(descriptor, std::move(name), bytes));
}

std::unique_ptr<SharedRing> SharedRing::open(const RingOffer& offer, size_t bytes) {
  if (open_rings() >= kMostRings) return nullptr;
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
  return std::unique_ptr<SharedRing>(new SharedRing(descriptor, offer.name, bytes));
}

RingOffer SharedRing::offer() const {
  return {.process = getpid(), .descriptor = descriptor_, .name = name_};
}

bool SharedRing::write(uint64_t position, std::span<const char> bytes) const {
  return transfer_all(pwrite, descriptor_, size_, position, bytes);
}

bool SharedRing::read(uint64_t position, std::span<char> bytes) const {
  return transfer_all(pread, descriptor_, size_, position, bytes);
}

}  // namespace baton
