// Lossy forms in which float tensors cross a link. A packed tensor is bytes that describe themselves.
#pragma once

#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"

namespace baton {

class Setting;

struct Packing {
  enum class Kind : uint8_t { fp32, fp16, bf16, int8, top_k, threshold, int4 };

  Kind kind = Kind::fp32;
  /// For top_k the share of the values that is kept; for threshold the least magnitude that is.
  double amount = 0;

  bool is_lossless() const { return kind == Kind::fp32; }
  bool is_sparse() const { return kind == Kind::top_k || kind == Kind::threshold; }
  /// Otherwise such a tensor crosses as it is.
  bool applies_to(const TensorType& type) const;
  std::string name() const;
  /// About how large a tensor of this type becomes. For threshold, which depends on the values, the most.
  double bytes_of(const TensorType& type) const;
};

/// `kinds` are the names that the setting may have.
Packing read_packing(Setting& setting, const Names& kinds, double usual_share);

/// Never shares memory with `values`. What is not floats, and what a sparse form would not make smaller,
/// stays as it is. A value that is not finite stays so.
Tensor pack(const Tensor& values, const Packing& packing);

/// A packed tensor of a dense kind, with only its header written.
Tensor blank_dense(Packing::Kind kind, int64_t count);
/// How it is packed. It throws as unpack() does, but does not look at a sparse form's indices.
Packing packing_of(const Tensor& packed, const TensorType& type);

/// Floats stay as they are. Throws Code::protocol unless the bytes are those of a tensor of this type.
Tensor unpack(const Tensor& packed, const TensorType& type);

}  // namespace baton
