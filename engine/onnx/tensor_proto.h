// Between ONNX's tensors and the engine's.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/engine/formats/stored_type.h"

namespace onnx {
class TensorProto;
}  // namespace onnx

namespace baton {

/// How ONNX stores the element type with this number, if the engine can widen it to one of its own.
std::optional<StoredType> onnx_stored_type(int64_t code);
std::string onnx_type_name(int64_t code);

class TensorReader {
 public:
  /// External data must lie in `folder`, the model's own.
  explicit TensorReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Takes the values out of `proto`, without a copy where they need no conversion.
  Tensor take(onnx::TensorProto& proto);

 private:
  Tensor read_external(const onnx::TensorProto& proto, StoredType stored, const Shape& shape);

  std::filesystem::path folder_;
  uint64_t external_bytes_ = 0;
};

/// Sets the type and shape, and leaves the values to the caller.
void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto);

}  // namespace baton
