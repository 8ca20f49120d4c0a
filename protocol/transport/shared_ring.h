// A ring of bytes in shared memory, for one direction of a link within a machine. It spares the cipher and
// the sockets, which can cost a fifth of a step.
//
// The ring is a file without a path. Another process opens it through /proc, which Linux allows only to the
// same user, and it ends with the last process that has it. The writer maps it, so it counts in the writer's
// resident memory, in place of the queue of its socket. The reader does not, so nothing that a writer does
// can crash it.
//
// It has no pointers of its own. Both ends count the link's bytes, and the link's credit keeps the writer
// from catching up with the reader.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "baton/protocol/wire/frames.h"

namespace baton {

class SharedRing {
 public:
  static constexpr size_t kBytes = 2 << 20;
  /// The rings that a process writes, and as many that it reads. Each takes a descriptor.
  static constexpr int kMostEachWay = 8;

  /// Each is null if the system refuses, or if this process has its most. The link then goes on without.
  static std::unique_ptr<SharedRing> create();
  /// Opens nothing but a ring of the offer's name, which only its maker and those that it told can know.
  static std::unique_ptr<SharedRing> open(const RingOffer& offer);
  ~SharedRing();
  SharedRing(const SharedRing&) = delete;
  SharedRing& operator=(const SharedRing&) = delete;

  RingOffer offer() const;
  /// For a ring from create(): where to write so many bytes, before the ring's end and after it. The position
  /// counts all bytes of the link.
  std::array<std::span<char>, 2> places(uint64_t position, size_t bytes) const;
  /// False if the file is too short.
  [[nodiscard]] bool read(uint64_t position, std::span<char> bytes) const;

 private:
  SharedRing(int descriptor, std::string name, char* mapping);

  int descriptor_;
  std::string name_;
  /// Null for the reader.
  char* mapping_;
};

}  // namespace baton
