#include "baton/engine/formats/sample_changes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "baton/engine/formats/narrow_floats.h"

namespace baton {
namespace {

/// What is sent of one sample.
enum class Sent : std::uint8_t { values, values_to_remember, change };

Tensor bytes_after(const Tensor& encoded, int64_t offset) {
  return encoded.rows(offset, encoded.elements() - offset).clone();
}

}  // namespace

int64_t SampleChanges::remembered_bytes(int64_t values) {
  constexpr int64_t kEntryBytes = 128;
  return kEntryBytes + (values * int64_t{sizeof(std::uint16_t)});
}

int64_t SampleChanges::added_bytes(int64_t samples) { return int64_t{sizeof(ChangeStream)} + samples; }

int64_t SampleChanges::used_bytes() const {
  int64_t bytes = 0;
  for (const auto& entry : used_bytes_) bytes += entry.second;
  return bytes;
}

SampleChanges::Remembered* SampleChanges::find(ChangeStream stream, int64_t sample, size_t width, bool adds) {
  const std::tuple key{stream.link, stream.tensor, width, sample};
  if (const auto found = remembered_.find(key); found != remembered_.end()) return &found->second;
  const int64_t bytes = remembered_bytes(static_cast<int64_t>(width));
  if (!adds || used_bytes_[stream.link] + bytes > link_bytes_) return nullptr;
  used_bytes_[stream.link] += bytes;
  return &remembered_.try_emplace(key, width).first->second;
}

Tensor SampleChanges::encode(ChangeStream stream, const Tensor& values, std::span<const int64_t> samples,
                             const Packing& packing) {
  const Tensor changes = values.clone();
  const std::span<float> all = changes.values<float>();
  const size_t width = all.size() / samples.size();
  // A fault spreads to the values that share its scale, and must not be remembered.
  const bool remembers = all.size() % samples.size() == 0 &&
                         std::ranges::all_of(all, [](float value) { return std::isfinite(value * value); });
  std::vector<Sent> sent(samples.size(), Sent::values);
  for (size_t index = 0; remembers && index < samples.size(); ++index) {
    const Remembered* last = find(stream, samples[index], width, true);
    if (last == nullptr) continue;
    const std::span<float> own = all.subspan(index * width, width);
    double own_squares = 0;
    double change_squares = 0;
    for (size_t i = 0; i < width; ++i) {
      const double change = own[i] - from_bf16((*last)[i]);
      own_squares += static_cast<double>(own[i]) * own[i];
      change_squares += change * change;
    }
    // A change has both signs, which costs a bit. With augmented samples it may be as large as the values.
    sent[index] = 4 * change_squares < own_squares ? Sent::change : Sent::values_to_remember;
    for (size_t i = 0; sent[index] == Sent::change && i < width; ++i) own[i] -= from_bf16((*last)[i]);
  }

  const Tensor packed = pack(changes, packing);
  BATON_CHECK(packed.dtype() == DType::u8);
  const int64_t offset = added_bytes(std::ssize(samples));
  Tensor encoded({DType::u8, {offset + packed.elements()}});
  encoded.write(0, std::as_bytes(std::span(&stream, 1)));
  encoded.write(sizeof(stream), std::as_bytes(std::span(sent)));
  encoded.write(offset, packed.bytes());
  // This end remembers by the very arithmetic of the other.
  decode(encoded, values.type(), samples);
  return encoded;
}

Tensor SampleChanges::decode(const Tensor& encoded, const TensorType& type,
                             std::span<const int64_t> samples) {
  const auto malformed = [&] {
    return error(Code::protocol, "{} are not the changes of {} samples in {}", to_string(encoded.type()),
                 samples.size(), to_string(type));
  };
  const int64_t offset = added_bytes(std::ssize(samples));
  if (encoded.type() != TensorType{DType::u8, {encoded.elements()}} || encoded.elements() < offset ||
      type.dtype != DType::f32 || samples.empty())
    throw malformed();
  ChangeStream stream;
  std::memcpy(static_cast<void*>(&stream), encoded.data(), sizeof(stream));
  Tensor values = unpack(bytes_after(encoded, offset), type);
  const size_t width = values.elements() / samples.size();
  for (size_t index = 0; index < samples.size(); ++index) {
    const auto sent = static_cast<Sent>(encoded.data()[sizeof(stream) + index]);
    if (sent == Sent::values) continue;
    Remembered* last = find(stream, samples[index], width, sent == Sent::values_to_remember);
    if (last == nullptr || sent > Sent::change) throw malformed();
    const std::span<float> own = values.values<float>().subspan(index * width, width);
    for (size_t i = 0; i < width; ++i) {
      if (sent == Sent::change) own[i] += from_bf16((*last)[i]);
      (*last)[i] = to_bf16(own[i]);
    }
  }
  return values;
}

}  // namespace baton
