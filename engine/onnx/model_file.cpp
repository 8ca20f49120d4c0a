#include "baton/engine/onnx/model_file.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>
#include <sstream>
#include "baton/engine/formats/file.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/onnx/tensor_proto.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

constexpr int64_t kNewestOpset = 26;

/// Throws with a likely cause if `parse` fails.
void parse_or_explain(const InputFile& file, const std::function<bool()>& parse) {
  if (file.size() > INT32_MAX)
    throw error(Code::limit, "it has {} bytes, and ONNX allows 2 GiB", file.size())
        .hint("export it with external data");
  const google::protobuf::LogSilencer quiet;
  if (parse()) return;
  std::string start(std::min<size_t>(file.size(), 7), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  const char* hint = "copy or export it again";
  if (start.starts_with("PK"))
    hint = "it looks like the work of torch.save; write ONNX with torch.onnx.export";
  if (start == "version") hint = "it looks like a Git LFS pointer; fetch the file with git lfs pull";
  throw error(Code::data, "it is truncated, damaged or no ONNX file").hint(hint);
}

/// The `metadata_props` of a graph or node, which are newer than the schema that this is built with.
std::string metadata(const google::protobuf::Message& message, int field, std::string_view key) {
  const google::protobuf::UnknownFieldSet& unknown = message.GetReflection()->GetUnknownFields(message);
  const auto* known = message.GetDescriptor()->FindFieldByNumber(field);
  Names entries;
  for (int i = 0; known != nullptr && i < message.GetReflection()->FieldSize(message, known); ++i) {
    entries.push_back(message.GetReflection()->GetRepeatedMessage(message, known, i).SerializeAsString());
  }
  for (int i = 0; i < unknown.field_count(); ++i) {
    const auto& entry = unknown.field(i);
    if (entry.number() == field && entry.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      entries.push_back(entry.length_delimited());
  }
  for (const std::string& bytes : entries) {
    if (onnx::StringStringEntryProto entry; entry.ParseFromString(bytes) && entry.key() == key)
      return entry.value();
  }
  return "";
}

/// From lines such as "b_mask: BUFFER target='mask' persistent=False".
std::map<std::string, Origin> read_origins(const onnx::GraphProto& graph) {
  constexpr int kGraphMetadata = 16;
  constexpr std::string_view kTarget = " target='";
  std::istringstream lines(
      metadata(graph, kGraphMetadata, "pkg.torch.export.ExportedProgram.graph_signature"));
  std::map<std::string, Origin> origins;
  for (std::string line; std::getline(lines, line);) {
    const size_t at = line.find(kTarget);
    if (at == std::string::npos) continue;
    const std::string kind = line.substr(0, at);
    const std::string rest = line.substr(at + kTarget.size());
    const std::string name = rest.substr(0, rest.find('\''));
    if (kind.ends_with("PARAMETER")) origins[name] = Origin::parameter;
    if (kind.ends_with("CONSTANT_TENSOR")) origins[name] = Origin::constant;
    if (kind.ends_with("BUFFER"))
      origins[name] = rest.ends_with("persistent=False") ? Origin::constant : Origin::buffer;
  }
  return origins;
}

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path)
      : path_(path), values_(std::make_shared<FileValues>(path)), tensors_(path.parent_path()) {}

  ModelFile read() {
    onnx::ModelProto proto;
    parse_or_explain(values_->file(), [&] {
      std::optional<SkimmedModel> skimmed = skim_model(values_->file());
      if (skimmed) raw_data_ = std::move(skimmed->raw_data);
      return skimmed && proto.ParseFromString(skimmed->proto);
    });
    onnx::GraphProto& graph = *proto.mutable_graph();
    if (graph.output().empty())
      throw error(Code::data, "it is truncated or no ONNX model: it has no graph with an output");
    if (static_cast<size_t>(graph.node_size()) > kMaxOperations)
      throw error(Code::limit, "it has {} nodes; the limit is {}", graph.node_size(), kMaxOperations);
    read_opset(proto);
    file_.producer = proto.producer_name();
    for (const auto& entry : proto.metadata_props()) file_.metadata[entry.key()] = entry.value();
    file_.origins = read_origins(graph);
    for (const auto& sparse : graph.sparse_initializer())
      file_.foreign_types[sparse.values().name()] = "sparse tensor";
    for (int number = 0; number < graph.initializer_size(); ++number)
      add_initializer(number, *graph.mutable_initializer(number));
    for (const auto& input : graph.input()) read_input(input);
    for (const auto& output : graph.output()) {
      file_.model.outputs.push_back(output.name());
      if (output.has_type()) read_type(output);
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) read_node(node);
    file_.optimized = !file_.origins.empty() &&
                      std::ranges::count(graph.node(), "Constant", &onnx::NodeProto::op_type) == 0;
    return std::move(file_);
  }

 private:
  void read_opset(const onnx::ModelProto& proto) {
    if (proto.opset_import().empty())
      throw error(Code::data, "it is truncated, or too old: it names no opset");
    for (const auto& opset : proto.opset_import()) {
      if (!opset.domain().empty() && opset.domain() != "ai.onnx") continue;
      if (opset.version() < 1 || opset.version() > kNewestOpset) {
        throw error(Code::unsupported, "it uses opset {}, and this Baton reads up to opset {}",
                    opset.version(), kNewestOpset)
            .hint("export it with opset_version=20");
      }
      file_.model.opset = static_cast<int>(opset.version());
    }
  }

  void add_weight(const std::string& name, const ModelWeight& weight) {
    if (!file_.model.weights.try_emplace(name, weight).second)
      throw error(Code::data, "it defines the tensor '{}' twice", name);
  }

  void add_initializer(int number, onnx::TensorProto& tensor) {
    const std::string& name = tensor.name();
    if (!onnx_stored_type(tensor.data_type())) {
      file_.foreign_types[name] = onnx_type_name(tensor.data_type());
      return;
    }
    has_bfloat_weights_ = has_bfloat_weights_ || tensor.data_type() == onnx::TensorProto::BFLOAT16;
    const auto left = raw_data_.find(number);
    Tensor value;
    try {
      value = left == raw_data_.end() ? tensors_.take(tensor) : tensors_.refer(tensor, values_, left->second);
    } catch (const Error& failure) {
      throw failure.within(fmt::format("tensor '{}'", name));
    }
    add_weight(name, {value, Role::parameter});
  }

  Tensor take(onnx::TensorProto& tensor, const std::string& name) {
    try {
      return tensors_.take(tensor).moved_to(nullptr);
    } catch (const Error& failure) {
      throw failure.within(fmt::format("tensor '{}'", name));
    }
  }

  /// The type that the engine computes with in place of ONNX's. It notes one that has none against `tensor`.
  DType widen(int64_t code, const std::string& tensor) {
    const std::optional<StoredType> stored = onnx_stored_type(code);
    // Float32 stands in for a model stored in bfloat16, but is too fine for one that only rounds to it.
    if (stored && (stored->kind != StoredType::Kind::bfloat || has_bfloat_weights_)) return stored->dtype();
    file_.foreign_types[tensor] = onnx_type_name(code);
    return DType::f32;
  }

  DType read_type(const onnx::ValueInfoProto& value) {
    const onnx::TypeProto& type = value.type();
    if (type.has_tensor_type()) return widen(type.tensor_type().elem_type(), value.name());
    file_.foreign_types[value.name()] =
        type.has_sequence_type() ? "sequence" : "optional, map or sparse tensor";
    return DType::f32;
  }

  void read_input(const onnx::ValueInfoProto& input) {
    Model& model = file_.model;
    // Old files list their initializers as inputs too.
    if (model.weights.contains(input.name())) return;
    if (model.declared.contains(input.name()))
      throw error(Code::data, "it has the input '{}' twice", input.name());
    model.inputs.push_back(input.name());
    DeclaredInput& declared = model.declared[input.name()] = {read_type(input)};
    if (!input.type().tensor_type().has_shape()) return;
    Shape least;
    declared.shape.emplace();
    for (const auto& axis : input.type().tensor_type().shape().dim()) {
      declared.shape->push_back(axis.has_dim_value() ? std::max<int64_t>(axis.dim_value(), -1) : -1);
      declared.axis_names.push_back(axis.dim_param());
      least.push_back(std::abs(declared.shape->back()));
    }
    try {
      element_count(least);
    } catch (const Error& failure) {
      throw failure.within(fmt::format("input '{}'", input.name()));
    }
  }

  std::optional<Attribute> read_attribute(onnx::AttributeProto& in, const std::string& output) {
    using Proto = onnx::AttributeProto;
    const auto is = [&](Proto::AttributeType type, bool filled) {
      return in.type() == type || (!in.has_type() && filled);
    };
    if (is(Proto::INT, in.has_i())) return in.i();
    if (is(Proto::FLOAT, in.has_f())) return in.f();
    if (is(Proto::STRING, in.has_s())) return in.s();
    if (is(Proto::INTS, in.ints_size() > 0)) return Ints(in.ints().begin(), in.ints().end());
    if (is(Proto::FLOATS, in.floats_size() > 0))
      return std::vector<float>(in.floats().begin(), in.floats().end());
    if (is(Proto::STRINGS, in.strings_size() > 0)) return Names(in.strings().begin(), in.strings().end());
    if (!is(Proto::TENSOR, in.has_t())) return std::nullopt;
    if (onnx_stored_type(in.t().data_type())) return take(*in.mutable_t(), output);
    widen(in.t().data_type(), output);
    return std::nullopt;
  }

  void add_constant(const Operation& node) {
    const Attributes& given = node.attributes;
    const std::string& name = node.outputs[0];
    Tensor value = given.get("value", Tensor());
    if (given.has("value_float")) value = Tensor::floats({}, {given.real("value_float")});
    if (given.has("value_int")) value = Tensor::integers({}, {given.integer("value_int")});
    if (given.has("value_ints"))
      value = Tensor::integers({std::ssize(given.ints("value_ints"))}, given.ints("value_ints"));
    if (given.has("value_floats")) {
      const auto& values = given.get<std::vector<float>>("value_floats");
      value = Tensor::floats({std::ssize(values)}, values);
    }
    if (value.defined()) return add_weight(name, {value, Role::constant});
    file_.foreign_types.try_emplace(name, "string or sparse tensor");
  }

  void read_node(onnx::NodeProto& node) {
    constexpr int kNodeMetadata = 9;
    Operation operation{node.op_type(),
                        {node.input().begin(), node.input().end()},
                        {node.output().begin(), node.output().end()}};
    if (!node.domain().empty() && node.domain() != "ai.onnx")
      operation.type = node.domain() + "." + node.op_type();
    const auto output =
        std::ranges::find_if(operation.outputs, [](const std::string& name) { return !name.empty(); });
    if (output == operation.outputs.end()) return;
    operation.name = node.name().empty() ? *output : node.name();
    operation.label = fmt::format("node '{}' ({})", operation.name, operation.type);
    operation.where = {path_.string()};
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      std::optional<Attribute> value = read_attribute(attribute, *output);
      if (!value) continue;
      const auto* code = std::get_if<int64_t>(&*value);
      const bool names_type = code != nullptr && (attribute.name() == "to" || attribute.name() == "dtype");
      operation.attributes.set(attribute.name(),
                               names_type ? onnx_type(widen(*code, *output)) : *std::move(value));
    }
    if (operation.type == "Constant") return add_constant(operation);
    const auto mentions = [&](std::string_view key, std::string_view word) {
      return metadata(node, kNodeMetadata, key).find(word) != std::string::npos;
    };
    if (operation.type == "Identity" && (mentions("pkg.torch.onnx.class_hierarchy", "modules.dropout.") ||
                                         mentions("pkg.torch.onnx.stack_trace", "dropout("))) {
      file_.lost_dropouts.push_back(operation.name);
    }
    file_.model.operations.push_back(std::move(operation));
  }

  std::filesystem::path path_;
  std::shared_ptr<FileValues> values_;
  /// As in SkimmedModel.
  std::map<int, FileSpan> raw_data_;
  TensorReader tensors_;
  ModelFile file_;
  bool has_bfloat_weights_ = false;
};

}  // namespace

ModelFile read_model_file(const std::filesystem::path& path) { return Reader(path).read(); }

std::map<std::string, std::string> read_onnx_metadata(const std::filesystem::path& path) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const InputFile file(path);
  google::protobuf::io::FileInputStream stream(file.descriptor());
  google::protobuf::io::CodedInputStream fields(&stream);
  std::map<std::string, std::string> found;
  while (const std::uint32_t tag = fields.ReadTag()) {
    if (Wire::GetTagFieldNumber(tag) != onnx::ModelProto::kMetadataPropsFieldNumber) {
      if (Wire::SkipField(&fields, tag)) continue;
      break;
    }
    onnx::StringStringEntryProto entry;
    if (!Wire::ReadMessage(&fields, &entry)) break;
    found[entry.key()] = entry.value();
  }
  return found;
}

Tensor read_onnx_tensor(const std::filesystem::path& path) {
  onnx::TensorProto proto;
  const InputFile file(path);
  parse_or_explain(file, [&] { return proto.ParseFromFileDescriptor(file.descriptor()); });
  return TensorReader(path.parent_path()).take(proto).moved_to(nullptr);
}

}  // namespace baton
