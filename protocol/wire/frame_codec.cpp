// A frame is the length of a Cap'n Proto header as four bytes, that header, and then the frame's data.
#include "baton/engine/base/overloaded.h"
#include "baton/protocol/wire/codec.h"
#include "baton/protocol/wire/wire.h"

namespace baton {
namespace {

/// A chunk comes without its data.
Frame frame_of(wire::Frame::Reader in, std::string_view data) {
  if (in.isGreeting()) return Greeting{};
  if (in.isWhole()) return Whole{std::string(data)};
  if (in.isCredit()) return Credit{in.getCredit()};
  if (in.isRelay()) return Relay{wire::text(in.getRelay()), std::string(data)};
  if (in.isRingAnswer())
    return RingAnswer{wire::text(in.getRingAnswer().getName()), in.getRingAnswer().getIsOpened()};
  if (in.isRingOffer()) {
    const auto offer = in.getRingOffer();
    return RingOffer{.process = offer.getProcess(),
                     .descriptor = offer.getDescriptor(),
                     .name = wire::text(offer.getName())};
  }
  if (!in.isChunk()) throw error(Code::protocol, "a frame is of an unknown kind");
  const auto chunk = in.getChunk();
  return Chunk{.number = chunk.getNumber(),
               .header_bytes = chunk.getHeaderBytes(),
               .payload_bytes = chunk.getPayloadBytes(),
               .shared_bytes = chunk.getSharedBytes()};
}

}  // namespace

std::string encode_frame(Frame frame, uint64_t stream, int version) {
  constexpr unsigned kHeaderWords = 32;
  capnp::MallocMessageBuilder builder(kHeaderWords);
  auto out = builder.initRoot<wire::Frame>();
  out.setVersion(version);
  out.setStream(stream);
  std::string_view data;
  std::visit(Overloaded{[&](const Greeting&) { out.setGreeting(); },
                        [&](const Whole& whole) {
                          out.setWhole();
                          data = whole.data;
                        },
                        [&](const Chunk& chunk) {
                          auto chunk_out = out.initChunk();
                          chunk_out.setNumber(chunk.number);
                          chunk_out.setHeaderBytes(chunk.header_bytes);
                          chunk_out.setPayloadBytes(chunk.payload_bytes);
                          chunk_out.setSharedBytes(chunk.shared_bytes);
                          data = chunk.own_bytes();
                        },
                        [&](const RingOffer& offer) {
                          auto offer_out = out.initRingOffer();
                          offer_out.setProcess(offer.process);
                          offer_out.setDescriptor(offer.descriptor);
                          offer_out.setName(wire::text(offer.name));
                        },
                        [&](const RingAnswer& answer) {
                          auto answer_out = out.initRingAnswer();
                          answer_out.setName(wire::text(answer.name));
                          answer_out.setIsOpened(answer.is_opened);
                        },
                        [&](const Credit& credit) { out.setCredit(credit.total_bytes); },
                        [&](const Relay& relay) {
                          out.setRelay(wire::text(relay.peer));
                          data = relay.data;
                        }},
             frame);
  const std::string header = wire::flatten(builder);
  const auto length = static_cast<std::uint32_t>(header.size());
  std::string front = std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
  if (auto* chunk = std::get_if<Chunk>(&frame))
    return std::move(chunk->data.replace(0, chunk->margin, front));
  return std::move(front.append(data));
}

uint32_t chunk_margin() {
  static const auto bytes = static_cast<uint32_t>(encode_frame(Chunk{}).size());
  return bytes;
}

Frame decode_frame(std::string bytes, uint64_t* stream) {
  constexpr std::uint32_t kLongestFrameHeader = 1024;
  std::uint32_t length = 0;
  if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
  if (length == 0 || length > kLongestFrameHeader || length > bytes.size() - sizeof(length)) {
    throw error(Code::protocol, "a frame of {} bytes announces a header of {}", bytes.size(), length);
  }
  const std::string_view rest = std::string_view(bytes).substr(sizeof(length));
  Frame frame = wire::with_root<wire::Frame>(rest.substr(0, length), [&](wire::Frame::Reader in) {
    if (in.getVersion() != kProtocolVersion) throw OtherVersion(in.getVersion());
    if (stream != nullptr) *stream = in.getStream();
    return frame_of(in, rest.substr(length));
  });
  if (auto* chunk = std::get_if<Chunk>(&frame)) {
    chunk->margin = sizeof(length) + length;
    chunk->data = std::move(bytes);
  }
  return frame;
}

}  // namespace baton
