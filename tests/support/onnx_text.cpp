#include "support/onnx_text.h"

#include <onnx/defs/parser.h>

#include "baton/engine/onnx/tensor_proto.h"

namespace baton::test {

std::string onnx_bytes(const std::string& text, const TensorMap& initializers, int opset) {
  onnx::ModelProto model;
  const std::string whole = fmt::format("<ir_version: 8, opset_import: [\"\" : {}]>\n{}", opset, text);
  if (const auto status = onnx::OnnxParser::Parse(model, whole.c_str()); !status.IsOK())
    throw std::runtime_error(status.ErrorMessage());
  for (const auto& [name, value] : initializers) {
    onnx::TensorProto& tensor = *model.mutable_graph()->add_initializer();
    tensor.set_name(name);
    describe_tensor(value, tensor);
    tensor.set_raw_data(value.data(), value.bytes().size());
  }
  return model.SerializeAsString();
}

std::string with_external_data(const std::string& bytes, const std::string& name, const std::string& location,
                               const std::string& offset) {
  onnx::ModelProto model;
  BATON_CHECK(model.ParseFromString(bytes));
  for (onnx::TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) {
    if (tensor.name() != name) continue;
    tensor.clear_raw_data();
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
  }
  return model.SerializeAsString();
}

}  // namespace baton::test
