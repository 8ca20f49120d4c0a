#include "baton/engine/formats/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <mutex>
#include <optional>

#include "baton/engine/base/reference.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/interruption.h"
#include "baton/engine/platform/system.h"

namespace baton {

class Spool::Room : public std::enable_shared_from_this<Room> {
 public:
  Room(std::filesystem::path folder, int64_t memory_bytes)
      : folder_(std::move(folder)), usual_bytes_(memory_bytes) {}
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  ~Room() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  Tensor allocate(const TensorType& type, bool is_needed) {
    const auto bytes = static_cast<int64_t>(type.bytes());
    // The coordinator reads counters and checksums on the spot.
    if (type.bytes() < kLeastReferredBytes) return Tensor(type);
    const std::scoped_lock lock(mutex_);
    if (held_bytes_ + bytes <= usual_bytes_) return in_memory(type);
    const int64_t block_bytes = size_class(bytes);
    if (const std::optional<int64_t> offset = take_block(block_bytes))
      return refer_to(type, std::make_shared<Block>(shared_from_this(), *offset, block_bytes));
    if (!is_needed) return {};
    const std::string reason = errno_text();
    if (bytes <= overflow_bytes_ - held_bytes_) return in_memory(type);
    throw error(Code::write, "there is no room for a further {} of weights, neither in memory nor in {}: {}",
                format_bytes(static_cast<double>(bytes)), folder_.string(), reason)
        .hint("free some of that disk, or name a folder on another with --state");
  }

  void limit_overflow(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    overflow_bytes_ = bytes;
  }

  void shrink() {
    std::unique_lock lock(mutex_);
    const std::multimap<int64_t, int64_t> blocks = std::exchange(free_blocks_, {});
    lock.unlock();
    for (const auto& [bytes, offset] : blocks)
      fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
  }

  void give_up_memory() {
    const std::scoped_lock lock(mutex_);
    usual_bytes_ = 0;
  }

 private:
  /// One tensor's part of the file.
  class Block final : public ValueStore {
   public:
    Block(std::shared_ptr<Room> room, int64_t offset, int64_t bytes)
        : room_(std::move(room)), offset_(offset), bytes_(bytes) {}
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block() override {
      const std::scoped_lock lock(room_->mutex_);
      room_->free_blocks_.emplace(bytes_, offset_);
    }

    void read(uint64_t offset, std::span<std::byte> out) const override { transfer(pread, offset, out); }
    void write(uint64_t offset, std::span<const std::byte> bytes) override {
      transfer(pwrite, offset, bytes);
    }

   private:
    template <typename Call, typename Bytes>
    void transfer(Call call, uint64_t offset, Bytes bytes) const {
      for (auto at = static_cast<off_t>(offset_ + offset); !bytes.empty();) {
        const ssize_t count =
            again_if_interrupted([&] { return call(room_->descriptor_, bytes.data(), bytes.size(), at); });
        if (count <= 0)
          throw error(Code::write, "cannot use a temporary file in {}: {}", room_->folder_.string(),
                      errno_text());
        bytes = bytes.subspan(count);
        at += count;
      }
    }

    std::shared_ptr<Room> room_;
    int64_t offset_;
    int64_t bytes_;
  };

  /// Up to an eighth more. Sparse gradients have another size at every step, and must find used blocks too.
  static int64_t size_class(int64_t bytes) {
    const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
    return ceil_div(bytes, step) * step;
  }

  Tensor in_memory(const TensorType& type) {
    const Tensor values(type);
    const auto bytes = static_cast<int64_t>(type.bytes());
    held_bytes_ += bytes;
    const auto release = [room = shared_from_this(), values, bytes](std::byte* /*data*/) {
      room->held_bytes_ -= bytes;
    };
    return {type, std::shared_ptr<std::byte>(values.data(), release)};
  }

  /// Every snapshot has tensors of the same sizes, so a block is used again only for its own size. Nothing,
  /// with the cause in errno, if the disk has no room.
  std::optional<int64_t> take_block(int64_t bytes) {
    if (const auto found = free_blocks_.find(bytes); found != free_blocks_.end())
      return free_blocks_.extract(found).mapped();
    if (descriptor_ < 0) {
      std::string name = folder_ / ".spool-XXXXXX";
      descriptor_ = mkostemp(name.data(), O_CLOEXEC);
      if (descriptor_ < 0) return std::nullopt;
      unlink(name.c_str());
    }
    // Reserving it now shows a full disk here, and not in the middle of a write.
    errno = posix_fallocate(descriptor_, file_bytes_, bytes);
    if (errno != 0) return std::nullopt;
    file_bytes_ += bytes;
    return file_bytes_ - bytes;
  }

  const std::filesystem::path folder_;
  std::mutex mutex_;
  int64_t usual_bytes_;
  int64_t overflow_bytes_ = INT64_MAX;
  std::atomic<int64_t> held_bytes_ = 0;
  int descriptor_ = -1;
  int64_t file_bytes_ = 0;
  /// Their offsets, by their sizes.
  std::multimap<int64_t, int64_t> free_blocks_;
};

Spool::Spool(std::filesystem::path folder, int64_t memory_bytes)
    : room_(std::make_shared<Room>(std::move(folder), memory_bytes)) {}

Tensor Spool::allocate(const TensorType& type) const {
  return room_ ? room_->allocate(type, true) : Tensor(type);
}

Tensor Spool::allocate_if_room(const TensorType& type) const {
  return room_ ? room_->allocate(type, false) : Tensor(type);
}

void Spool::shrink() const {
  if (room_) room_->shrink();
}

Tensor Spool::copy(const Tensor& tensor) const {
  Tensor twin = allocate(tensor.type());
  size_t offset = 0;
  for_each_block(tensor, [&](std::span<const std::byte> block) {
    twin.write(offset, block);
    offset += block.size();
  });
  return twin;
}

void Spool::limit_overflow(int64_t bytes) const {
  if (room_) room_->limit_overflow(bytes);
}

void Spool::give_up_memory() const {
  if (room_) room_->give_up_memory();
}

}  // namespace baton
