#include "baton/protocol/transport/link.h"

#include <algorithm>

#include "baton/engine/memory/recycling.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr size_t kLongestWhole = 64 << 10;
constexpr uint64_t kLongestHeader = 1 << 30;
/// Credit goes back well before the sender has used it all, so that it need not stop.
constexpr size_t kCreditStepBytes = kCreditBytes / 4;
static_assert(2 * kCreditStepBytes <= SharedRing::kBytes);

/// Whether it goes in chunks, in order, whatever its size. A Snapshot does, so that it follows its Weights.
bool keeps_order(const Message& message) {
  if (const auto* ping = std::get_if<Ping>(&message)) return !ping->payload.bytes().empty();
  return std::holds_alternative<Plan>(message) || std::holds_alternative<Weight>(message) ||
         std::holds_alternative<TensorValue>(message) || std::holds_alternative<Snapshot>(message) ||
         std::holds_alternative<SiteFile>(message);
}

size_t size_of(const Packet& packet) { return packet.header.size() + packet.payload_bytes(); }

}  // namespace

void Link::send(const Envelope& envelope) {
  Packet packet = encode_message(envelope);
  if (const auto* weight = std::get_if<Weight>(&envelope.message); weight != nullptr && weight->replica) {
    // What has not gone out of an older snapshot is of no use any more.
    if (weight->step != replica_step_) replicas_.clear();
    replica_step_ = weight->step;
    replicas_.push_back(std::move(packet));
  } else if (keeps_order(envelope.message) || packet.header.size() > kLongestWhole) {
    queued_.push_back(std::move(packet));
  } else {
    urgent_.emplace_back(Whole{std::move(packet.header)});
  }
}

std::optional<Frame> Link::next_frame() {
  if (!urgent_.empty()) {
    Frame frame = std::move(urgent_.front());
    urgent_.pop_front();
    return frame;
  }
  if (taken_bytes_ - reported_bytes_ >= kCreditStepBytes) {
    reported_bytes_ = taken_bytes_;
    return Credit{reported_bytes_};
  }
  const uint64_t bytes_under_way = sent_bytes_ - credited_bytes_;
  const uint64_t credit = sharing_.is_opened ? SharedRing::kBytes : kCreditBytes;
  // A replica takes at most half of the credit, so that an activation seldom waits for any.
  if (queued_.empty() && !replicas_.empty() && bytes_under_way < credit / 2) {
    queued_.push_back(std::move(replicas_.front()));
    replicas_.pop_front();
  }
  if (queued_.empty() || bytes_under_way + kChunkBytes > credit) return std::nullopt;
  return cut_chunk();
}

void Link::cut_into(std::span<char> out) {
  const Packet& packet = queued_.front();
  const size_t of_header =
      cut_bytes_ < packet.header.size() ? packet.header.copy(out.data(), out.size(), cut_bytes_) : 0;
  try {
    if (of_header < out.size())
      packet.payload.read(cut_bytes_ + of_header - packet.header.size(),
                          std::as_writable_bytes(out.subspan(of_header)));
  } catch (const Error& failure) {
    queued_.clear();
    replicas_.clear();
    cut_bytes_ = 0;
    throw StorageError(failure);
  }
  cut_bytes_ += out.size();
}

Chunk Link::cut_chunk() {
  // For less, the ring saves nothing.
  constexpr size_t kFewestSharedBytes = 4 << 10;
  const Packet& packet = queued_.front();
  Chunk chunk{.number = sent_chunks_++,
              .header_bytes = packet.header.size(),
              .payload_bytes = packet.payload_bytes()};
  const size_t length = std::min(kChunkBytes, size_of(packet) - cut_bytes_);
  if (sharing_.is_opened && length >= kFewestSharedBytes) {
    for (const std::span<char> place : sharing_.ring->places(sent_bytes_, length)) cut_into(place);
    chunk.shared_bytes = static_cast<uint32_t>(length);
  } else {
    chunk.margin = chunk_margin();
    chunk.data.resize(chunk.margin + length);
    cut_into(std::span(chunk.data).subspan(chunk.margin));
    if (length >= kFewestSharedBytes) offer_ring(length);
  }
  sent_bytes_ += length;
  if (cut_bytes_ == size_of(packet)) {
    queued_.pop_front();
    cut_bytes_ = 0;
  }
  return chunk;
}

void Link::offer_ring(size_t length) {
  // A link that has sent less is not worth a ring. The planner's probe of a link passes it early.
  constexpr size_t kBytesBeforeOffer = 64 << 10;
  if (distance_ == Distance::remote || sharing_.is_offered || sent_bytes_ + length < kBytesBeforeOffer)
    return;
  sharing_ = {.is_offered = true, .ring = SharedRing::create()};
  if (sharing_.ring) urgent_.emplace_back(sharing_.ring->offer());
}

void Link::take_offer(const RingOffer& offer) {
  if (others_ring_) return;
  if (distance_ == Distance::local) others_ring_ = SharedRing::open(offer);
  urgent_.emplace_back(RingAnswer{offer.name, others_ring_ != nullptr});
}

void Link::take_answer(const RingAnswer& answer) {
  if (sharing_.is_opened || !sharing_.ring || answer.name != sharing_.ring->offer().name) return;
  sharing_.is_opened = answer.is_opened;
  if (!answer.is_opened) sharing_.ring.reset();
}

void Link::read(const Chunk& chunk, size_t offset, std::span<char> out) const {
  if (chunk.shared_bytes == 0) {
    chunk.own_bytes().copy(out.data(), out.size(), offset);
  } else if (!others_ring_ || !chunk.own_bytes().empty() || !others_ring_->read(taken_bytes_ + offset, out)) {
    throw error(Code::protocol, "a chunk is not in the shared memory where it should be");
  }
}

void Link::read_payload(const Chunk& chunk, size_t offset, const Tensor& payload, size_t place) const {
  const size_t length = chunk.size() - offset;
  if (payload.memory() == nullptr)
    return read(chunk, offset, {reinterpret_cast<char*>(payload.data()) + place, length});
  std::string bytes(length, '\0');
  read(chunk, offset, bytes);
  try {
    payload.write(place, std::as_bytes(std::span(bytes)));
  } catch (const Error& failure) {
    throw StorageError(failure);
  }
}

std::vector<Envelope> Link::receive(Frame frame) {
  std::vector<Envelope> complete;
  if (auto* whole = std::get_if<Whole>(&frame)) {
    complete.push_back(decode_message({std::move(whole->data)}));
  } else if (const auto* credit = std::get_if<Credit>(&frame)) {
    credited_bytes_ = std::clamp(credit->total_bytes, credited_bytes_, sent_bytes_);
  } else if (auto* chunk = std::get_if<Chunk>(&frame)) {
    take_chunk(std::move(*chunk), complete);
  } else if (const auto* offer = std::get_if<RingOffer>(&frame)) {
    take_offer(*offer);
  } else if (const auto* answer = std::get_if<RingAnswer>(&frame)) {
    take_answer(*answer);
  }
  return complete;
}

void Link::take_chunk(Chunk chunk, std::vector<Envelope>& complete) {
  static const auto memory_bytes = static_cast<uint64_t>(physical_memory_bytes());
  if (chunk.size() == 0 || chunk.header_bytes == 0 || chunk.header_bytes > kLongestHeader ||
      chunk.payload_bytes > memory_bytes || early_bytes_ + chunk.size() > kCreditBytes) {
    throw error(Code::protocol, "a chunk is empty, or passes its credit or the limit on a message's size");
  }
  const bool is_repeated = chunk.number < taken_chunks_ || early_.contains(chunk.number);
  if (is_repeated) return;
  // Chunks overtake each other when the route changes, as from the relay to a direct connection.
  early_bytes_ += chunk.size();
  early_.emplace(chunk.number, std::move(chunk));
  while (!early_.empty() && early_.begin()->first == taken_chunks_) {
    const Chunk next = std::move(early_.extract(early_.begin()).mapped());
    early_bytes_ -= next.size();
    // The mark stays if this throws.
    damaged_ = true;
    append(next, complete);
    damaged_ = false;
  }
}

Tensor Link::room_for(const Assembly& assembly) const {
  const TensorType type{DType::u8, {static_cast<int64_t>(assembly.payload_bytes)}};
  const PayloadKind kind =
      assembly.payload_bytes == 0 ? PayloadKind::passing : payload_kind(assembly.packet.header);
  if (kind == PayloadKind::passing) return recycled_tensor(type);
  if (kind == PayloadKind::replica) return spool_.allocate_if_room(type);
  try {
    return spool_.allocate(type);
  } catch (const Error& failure) {
    throw StorageError(failure);
  }
}

void Link::append(const Chunk& chunk, std::vector<Envelope>& complete) {
  if (!assembly_)
    assembly_ = Assembly{.header_bytes = chunk.header_bytes, .payload_bytes = chunk.payload_bytes};
  Assembly& assembly = *assembly_;
  const size_t total = assembly.header_bytes + assembly.payload_bytes;
  const bool continues =
      assembly.header_bytes == chunk.header_bytes && assembly.payload_bytes == chunk.payload_bytes;
  if (!continues || assembly.filled + chunk.size() > total)
    throw error(Code::protocol, "a chunk does not fit the message that it belongs to");

  Packet& packet = assembly.packet;
  const size_t of_header = std::min(chunk.size(), assembly.header_bytes - packet.header.size());
  packet.header.resize(packet.header.size() + of_header);
  read(chunk, 0, std::span(packet.header).last(of_header));
  if (of_header > 0 && packet.header.size() == assembly.header_bytes) packet.payload = room_for(assembly);
  if (of_header < chunk.size() && packet.payload.defined())
    read_payload(chunk, of_header, packet.payload, assembly.filled + of_header - assembly.header_bytes);
  assembly.filled += chunk.size();
  if (assembly.filled == total) {
    const Packet whole = std::move(packet);
    assembly_.reset();
    if (whole.payload.defined()) complete.push_back(decode_message(whole));
  }
  ++taken_chunks_;
  taken_bytes_ += chunk.size();
}

}  // namespace baton
