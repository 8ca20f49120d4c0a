// A ring of bytes in shared memory, for one direction of a link within a machine. It spares the cipher and
// the sockets, which can cost a fifth of a step.
//
// The ring is a file without a path. Another process opens it through /proc, which Linux allows only to the
// same user, and it ends with the last process that has it. It is read and written, not mapped: so it adds
// nothing to either end's resident memory, and a peer that shrinks it causes an error and no signal.
//
// It has no pointers of its own. Both ends count the link's bytes, and the link's credit keeps the writer
// from catching up with the reader.
#pragma once

#include <memory>
#include <span>

#include "baton/protocol/wire/frames.h"

namespace baton {

class SharedRing {
 public:
  /// Each is null if the system refuses, or if this process has so many rings already that more might starve
  /// it of descriptors or memory. The link then goes on without.
  static std::unique_ptr<SharedRing> create(size_t bytes);
  /// Opens nothing but a ring of the offer's name, which only its maker and those that it told can know.
  static std::unique_ptr<SharedRing> open(const RingOffer& offer, size_t bytes);
  ~SharedRing();
  SharedRing(const SharedRing&) = delete;
  SharedRing& operator=(const SharedRing&) = delete;

  RingOffer offer() const;
  /// The position counts all bytes of the link. They return whether all was moved.
  [[nodiscard]] bool write(uint64_t position, std::span<const char> bytes) const;
  [[nodiscard]] bool read(uint64_t position, std::span<char> bytes) const;

 private:
  SharedRing(int descriptor, std::string name, size_t bytes);

  int descriptor_;
  std::string name_;
  size_t size_;
};

}  // namespace baton
