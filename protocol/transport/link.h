// One end of a link between two parties: messages in, frames out, and back. It has no socket, so the frames
// may take any route, and chunks may arrive out of order or twice.
//
// Tensors and plans go in order, in chunks, and only as far ahead as the receiver's credit allows. That
// bounds the bytes queued in sockets, which ZeroMQ counts only in messages. Other messages go at once, and
// replicas only when nothing else waits.
//
// A tensor that is a reference is read a chunk at a time, and training state is written to a spool as it
// arrives. So neither end needs the memory for it.
//
// Within one machine, each end that has much to send offers a SharedRing. Once the other has opened it, the
// bytes of large chunks go through that, and their frames only say so.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "baton/engine/formats/spool.h"
#include "baton/protocol/transport/address.h"
#include "baton/protocol/transport/shared_ring.h"
#include "baton/protocol/wire/codec.h"

namespace baton {

inline constexpr size_t kChunkBytes = 256 << 10;
inline constexpr size_t kCreditBytes = 4 << 20;

/// This end could not read or store a tensor. Unlike a malformed frame, that is not the other end's fault,
/// and must not be passed over.
class StorageError : public Error {
 public:
  explicit StorageError(const Error& cause) : Error(cause) {}
};

/// Whether the other end may be a process of this machine.
enum class Distance : uint8_t { remote, local };

inline Distance distance_of(const Address& address) {
  return address.is_loopback() ? Distance::local : Distance::remote;
}

class Link {
 public:
  Link() = default;
  explicit Link(Spool spool, Distance distance = Distance::remote)
      : distance_(distance), spool_(std::move(spool)) {}

  void send(const Envelope& envelope);
  /// The next frame that may go out now. After a StorageError, no further tensor does.
  std::optional<Frame> next_frame();
  /// The messages that this frame completes. Throws an Error if it is malformed.
  std::vector<Envelope> receive(Frame frame);
  /// Whether the next chunk in line was malformed. Nothing that follows it can be trusted to be whole.
  bool damaged() const { return damaged_; }

 private:
  /// A large message whose chunks are coming in.
  struct Assembly {
    /// Its payload gets its room once the header has said what it is. A replica for which there is none
    /// stays without, and is dropped.
    Packet packet;
    size_t header_bytes = 0;
    size_t payload_bytes = 0;
    size_t filled = 0;
  };

  /// The sender's ring, and how far it has come.
  struct Sharing {
    bool is_offered = false;
    bool is_opened = false;
    std::unique_ptr<SharedRing> ring;
  };

  Chunk cut_chunk();
  /// The next bytes of the first packet in line.
  void cut_into(std::span<char> out);
  /// Before a chunk of this length goes out without one.
  void offer_ring(size_t length);
  void take_offer(const RingOffer& offer);
  void take_answer(const RingAnswer& answer);
  /// Copies a part of the next chunk in line, from its frame or from the ring.
  void read(const Chunk& chunk, size_t offset, std::span<char> out) const;
  /// The rest of that chunk, to its place in a payload.
  void read_payload(const Chunk& chunk, size_t offset, const Tensor& payload, size_t place) const;
  /// These add the messages that the chunk completes to `complete`.
  void take_chunk(Chunk chunk, std::vector<Envelope>& complete);
  void append(const Chunk& chunk, std::vector<Envelope>& complete);
  /// Undefined for a replica that has no room.
  Tensor room_for(const Assembly& assembly) const;

  Distance distance_ = Distance::remote;

  // Sending, in the order of priority.
  std::deque<Frame> urgent_;
  std::deque<Packet> queued_;
  std::deque<Packet> replicas_;
  int64_t replica_step_ = 0;  ///< of the replicas that wait
  size_t cut_bytes_ = 0;      ///< how much of the first queued packet has gone out
  uint64_t sent_chunks_ = 0;
  uint64_t sent_bytes_ = 0;
  uint64_t credited_bytes_ = 0;  ///< how many of those the other end has taken
  Sharing sharing_;

  // Receiving.
  Spool spool_;
  std::unique_ptr<SharedRing> others_ring_;
  std::map<uint64_t, Chunk> early_;  ///< by number: the chunks that wait for an earlier one
  size_t early_bytes_ = 0;
  std::optional<Assembly> assembly_;
  uint64_t taken_chunks_ = 0;
  uint64_t taken_bytes_ = 0;
  uint64_t reported_bytes_ = 0;  ///< the total in the last Credit that was sent
  bool damaged_ = false;
};

}  // namespace baton
