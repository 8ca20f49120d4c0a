// Between the plain structs and Cap'n Proto. Decoding trusts nothing: any malformed input throws an Error.
#pragma once

#include <string>
#include <string_view>

#include "baton/protocol/messages/messages.h"
#include "baton/protocol/wire/frames.h"

namespace baton {

/// An encoded message. A tensor's elements stay outside the header, so they have no size limit and are not
/// copied.
struct Packet {
  std::string header;
  Tensor payload;

  size_t payload_bytes() const { return payload.defined() ? payload.type().bytes() : 0; }
};

/// What a message's tensor is, which decides where its receiver puts it.
enum class PayloadKind : uint8_t {
  passing,  ///< it is used at once, as an activation is
  state,    ///< it may have to wait, among others that are as large as the model
  replica,  ///< state that nobody depends on
};
PayloadKind payload_kind(std::string_view header);

Packet encode_message(const Envelope& envelope);
Envelope decode_message(const Packet& packet);

/// Between agents, `stream` tells a link from earlier ones between the same two.
std::string encode_frame(Frame frame, uint64_t stream = 0, int version = kProtocolVersion);
/// Throws OtherVersion for a sound frame of another protocol version.
Frame decode_frame(std::string bytes, uint64_t* stream = nullptr);
/// The Chunk::margin with which encode_frame() copies nothing.
uint32_t chunk_margin();

class OtherVersion : public Error {
 public:
  explicit OtherVersion(int theirs)
      : Error(Code::protocol,
              fmt::format("the other side speaks protocol version {}, and this one version {}", theirs,
                          kProtocolVersion)) {}
};

}  // namespace baton
