// What one ZeroMQ frame holds. Frames carry messages, whole or in chunks, and the credits that pace the
// chunks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace baton {

/// Both ends must have the same version.
inline constexpr int kProtocolVersion = 14;

/// A connection that announces a larger frame is closed.
inline constexpr std::int64_t kMaxFrameBytes = 1 << 20;

/// Tells a listener whose connection this is, so that it can send on it.
struct Greeting {};

/// A small message, which overtakes chunks.
struct Whole {
  std::string data;
};

/// The next bytes of a large message: first its header, then its payload.
struct Chunk {
  std::uint64_t number = 0;  ///< counts this link's chunks from 0
  std::uint64_t header_bytes = 0;
  std::uint64_t payload_bytes = 0;
  std::string data;
  /// In place of `data`: so many bytes wait in the sender's ring.
  std::uint32_t shared_bytes = 0;
  /// So much at the front of `data` is the place of the frame's header. The chunk and its encoded frame can
  /// then be one string, with no copy between them.
  std::uint32_t margin = 0;

  std::string_view own_bytes() const { return std::string_view(data).substr(margin); }
  std::size_t size() const { return own_bytes().size() + shared_bytes; }
};

/// Where a process on the same machine finds the sender's SharedRing.
struct RingOffer {
  std::int32_t process = 0;
  std::int32_t descriptor = 0;
  std::string name;
};

/// Whether the ring of this name could be opened.
struct RingAnswer {
  std::string name;
  bool is_opened = false;
};

/// How many chunk bytes the receiver has taken so far. It is a total, so a repeated one is harmless.
struct Credit {
  std::uint64_t total_bytes = 0;
};

/// A frame between two agents, sealed so that the orchestrator, which passes it on, cannot read it. `peer` is
/// the receiver's key on the way there and the sender's on the way back.
struct Relay {
  std::string peer;
  std::string data;
};

using Frame = std::variant<Greeting, Whole, Chunk, Credit, Relay, RingOffer, RingAnswer>;

}  // namespace baton
