#include "baton/engine/onnx/export.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>
#include <algorithm>
#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/tensor_proto.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  describe_tensor(tensor, proto);
  proto.set_raw_data(tensor.data(), tensor.bytes().size());
}

void write_attribute(const Attribute& attribute, onnx::AttributeProto& out) {
  using Proto = onnx::AttributeProto;
  static constexpr std::array kTypes = {Proto::INT,    Proto::FLOAT,   Proto::STRING, Proto::INTS,
                                        Proto::FLOATS, Proto::STRINGS, Proto::TENSOR};
  out.set_type(kTypes.at(attribute.index()));
  std::visit(
      Overloaded{
          [&](int64_t value) { out.set_i(value); }, [&](float value) { out.set_f(value); },
          [&](const std::string& value) { out.set_s(value); },
          [&](const Ints& values) { out.mutable_ints()->Add(values.begin(), values.end()); },
          [&](const std::vector<float>& values) { out.mutable_floats()->Add(values.begin(), values.end()); },
          [&](const Names& values) { out.mutable_strings()->Add(values.begin(), values.end()); },
          [&](const Tensor& value) { write_tensor(value, *out.mutable_t()); }},
      attribute);
}

void write_node(Operation operation, onnx::GraphProto& graph) {
  constexpr size_t kLengths = 4;
  const bool recurrent = operation.type == "LSTM" || operation.type == "GRU" || operation.type == "RNN";
  if (recurrent && operation.inputs.size() > kLengths && !operation.inputs[kLengths].empty()) {
    // The one input for which ONNX does not allow int64.
    const std::string narrow = operation.outputs.back() + "/lengths";
    write_node({"Cast",
                {std::exchange(operation.inputs[kLengths], narrow)},
                {narrow},
                {{"to", int64_t{onnx::TensorProto::INT32}}}},
               graph);
  }
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(operation.type);
  node.set_name(operation.name.empty() ? operation.outputs.back() : operation.name);
  node.mutable_input()->Add(operation.inputs.begin(), operation.inputs.end());
  node.mutable_output()->Add(operation.outputs.begin(), operation.outputs.end());
  for (const auto& [name, value] : operation.attributes.all()) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    write_attribute(value, attribute);
  }
}

void write_value(const std::string& name, const DeclaredInput& type, onnx::ValueInfoProto& out) {
  out.set_name(name);
  auto& tensor = *out.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(onnx_type(type.dtype)));
  auto& shape = *tensor.mutable_shape();
  for (size_t axis = 0; axis < type.shape->size(); ++axis) {
    auto& dimension = *shape.add_dim();
    if ((*type.shape)[axis] >= 0) {
      dimension.set_dim_value((*type.shape)[axis]);
    } else if (!type.axis_names[axis].empty()) {
      dimension.set_dim_param(type.axis_names[axis]);
    }
  }
}

std::vector<TensorType> output_types(const Model& model, const std::map<std::string, TensorType>& examples,
                                     int64_t batch) {
  Builder builder;
  Lowering lowering(builder, model, Mode::evaluation);
  for (const std::string& name : model.inputs) {
    TensorType type = examples.at(name);
    type.shape.at(0) = batch;
    lowering.bind(name, builder.input(name, type));
  }
  lowering.run();
  std::vector<TensorType> types;
  for (const std::string& name : model.outputs) types.push_back(lowering.value(name).type());
  return types;
}

/// An output's axis is given a size only where no open axis of an input can change it.
void write_outputs(const Model& model, const std::map<std::string, TensorType>& examples,
                   onnx::GraphProto& graph) {
  const bool only_batch_is_open = std::ranges::all_of(
      model.declared, [](const auto& entry) { return std::ranges::count(*entry.second.shape, -1) <= 1; });
  const std::string batch = model.inputs.empty() ? "" : model.declared.at(model.inputs[0]).axis_names.at(0);
  const std::vector<TensorType> small = output_types(model, examples, 2);
  const std::vector<TensorType> large = output_types(model, examples, 3);
  for (size_t i = 0; i < small.size(); ++i) {
    DeclaredInput type{small[i].dtype, Shape{}};
    for (size_t axis = 0; axis < small[i].shape.size(); ++axis) {
      const int64_t size = small[i].shape[axis];
      type.shape->push_back(only_batch_is_open && size == large[i].shape.at(axis) ? size : -1);
      type.axis_names.push_back(size == 2 && large[i].shape.at(axis) == 3 ? batch : "");
    }
    write_value(model.outputs[i], type, *graph.add_output());
  }
}

/// What precedes a field of `bytes` in a serialised message: its number and its length.
std::string field_head(int number, size_t bytes) {
  using Wire = google::protobuf::internal::WireFormatLite;
  std::string head;
  {
    google::protobuf::io::StringOutputStream sink(&head);
    google::protobuf::io::CodedOutputStream out(&sink);
    Wire::WriteTag(number, Wire::WIRETYPE_LENGTH_DELIMITED, &out);
    out.WriteVarint64(bytes);
  }
  return head;
}

size_t total_bytes(const std::vector<Tensor>& pieces) {
  size_t total = 0;
  for (const Tensor& piece : pieces) total += piece.type().bytes();
  return total;
}

/// The initializers as they follow the rest of a serialised graph. Protobuf itself would copy all their
/// values into memory.
std::vector<Tensor> inline_initializers(const TensorMap& weights) {
  std::vector<Tensor> pieces;
  for (const auto& [name, value] : weights) {
    onnx::TensorProto tensor;
    tensor.set_name(name);
    describe_tensor(value, tensor);
    const size_t bytes = value.type().bytes();
    const std::string fields =
        tensor.SerializeAsString() + field_head(onnx::TensorProto::kRawDataFieldNumber, bytes);
    pieces.push_back(tensor_of_bytes(
        field_head(onnx::GraphProto::kInitializerFieldNumber, fields.size() + bytes) + fields));
    pieces.push_back(value);
  }
  return pieces;
}

void write_external_weights(const TensorMap& weights, const std::filesystem::path& data,
                            onnx::GraphProto& graph) {
  std::vector<Tensor> pieces;
  size_t offset = 0;
  for (const auto& [name, value] : weights) {
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(name);
    describe_tensor(value, tensor);
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    const size_t length = pieces.emplace_back(value).type().bytes();
    const std::map<std::string, std::string> entries = {{"location", data.filename().string()},
                                                        {"offset", std::to_string(offset)},
                                                        {"length", std::to_string(length)}};
    offset += length;
    for (const auto& [key, text] : entries) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(text);
    }
  }
  write_tensors(data, pieces);
}

/// The oldest that knows the opset, so that the most runtimes accept the file.
int ir_version(int opset) { return opset <= 20 ? 9 : std::max(10, opset - 12); }

}  // namespace

void export_onnx(const Model& model, const std::map<std::string, TensorType>& examples,
                 const std::filesystem::path& path, const std::map<std::string, std::string>& metadata,
                 size_t most_inline_bytes) {
  BATON_CHECK(model.adapters.empty());
  onnx::ModelProto proto;
  proto.set_ir_version(ir_version(model.opset));
  proto.set_producer_name("baton");
  for (const auto& [key, value] : metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  proto.add_opset_import()->set_version(model.opset);
  onnx::GraphProto& graph = *proto.mutable_graph();
  graph.set_name(path.stem().string());
  for (const std::string& name : model.inputs) write_value(name, model.declared.at(name), *graph.add_input());
  write_outputs(model, examples, graph);
  // As nodes, so that a later import does not take them for parameters.
  for (const auto& [name, weight] : model.weights) {
    if (weight.role == Role::constant) write_node({"Constant", {}, {name}, {{"value", weight.value}}}, graph);
  }
  for (const Operation& operation : model.operations) write_node(operation, graph);
  const TensorMap weights = model.state();
  size_t weight_bytes = 0;
  for (const auto& entry : weights) weight_bytes += entry.second.type().bytes();
  std::vector<Tensor> pieces;
  if (weight_bytes <= most_inline_bytes) {
    pieces = inline_initializers(weights);
  } else {
    write_external_weights(weights, path.string() + ".data", graph);
  }
  if (proto.ByteSizeLong() + total_bytes(pieces) > INT32_MAX)
    throw error(Code::limit, "the model's graph and constants pass ONNX's limit of 2 GiB");
  pieces.insert(pieces.begin(), tensor_of_bytes(graph.SerializeAsString()));
  proto.clear_graph();
  const std::string head = field_head(onnx::ModelProto::kGraphFieldNumber, total_bytes(pieces));
  pieces.insert(pieces.begin(), tensor_of_bytes(proto.SerializeAsString() + head));
  write_tensors(path, pieces);
}

}  // namespace baton
