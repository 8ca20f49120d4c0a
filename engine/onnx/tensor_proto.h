// Between ONNX's tensors and the engine's.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/engine/formats/file_values.h"
#include "baton/engine/onnx/skimming.h"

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

  /// Takes the values out of `proto`, without a copy where they need no conversion. External data may give a
  /// reference.
  Tensor take(onnx::TensorProto& proto);
  /// For a tensor whose `raw_data` was left in the model's file.
  Tensor refer(const onnx::TensorProto& proto, const std::shared_ptr<FileValues>& file, FileSpan raw_data);

 private:
  Tensor read_external(const onnx::TensorProto& proto, StoredType stored, const Shape& shape);

  std::filesystem::path folder_;
  std::map<std::filesystem::path, std::shared_ptr<FileValues>> data_files_;
  uint64_t external_bytes_ = 0;
};

/// Sets the type and shape, and leaves the values to the caller.
void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto);

}  // namespace baton
