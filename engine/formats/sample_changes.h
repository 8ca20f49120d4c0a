// Sends each sample's change since it was last sent, in place of its values (AQ-SGD, by Wang and others). The
// changes shrink as training settles, and the rounding of a lossy form shrinks with them.
//
// Both ends remember what the receiver has got, as bf16. They stay alike only if the receiver decodes all
// that the sender has encoded, in the same order.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "baton/engine/formats/packing.h"

namespace baton {

/// One tensor on one link. The same samples give it again in each epoch.
struct ChangeStream {
  std::uint32_t link = 0;
  std::uint32_t tensor = 0;
};

class SampleChanges {
 public:
  /// What it takes to remember one sample of so many values.
  static int64_t remembered_bytes(int64_t values);
  /// What encode() adds to the packed values.
  static int64_t added_bytes(int64_t samples);

  /// A link that has used up its bytes remembers no further samples.
  explicit SampleChanges(int64_t link_bytes) : link_bytes_(link_bytes) {}

  /// `values` are floats on the host, with the samples first.
  Tensor encode(ChangeStream stream, const Tensor& values, std::span<const int64_t> samples,
                const Packing& packing);
  /// Throws Code::protocol for bytes that encode() has not given for this type and these samples.
  Tensor decode(const Tensor& encoded, const TensorType& type, std::span<const int64_t> samples);
  int64_t used_bytes() const;

 private:
  using Remembered = std::vector<std::uint16_t>;

  /// Null if it is not there. With `adds`, it is made if the link has room.
  Remembered* find(ChangeStream stream, int64_t sample, size_t width, bool adds);

  int64_t link_bytes_;
  /// By link, tensor, width and sample.
  std::map<std::tuple<std::uint32_t, std::uint32_t, size_t, int64_t>, Remembered> remembered_;
  /// By link.
  std::map<std::uint32_t, int64_t> used_bytes_;
};

}  // namespace baton
