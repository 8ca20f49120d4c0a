#include "baton/engine/onnx/tensor_proto.h"

#include <onnx/onnx_pb.h>
#include <sys/stat.h>
#include <charconv>
#include <cstring>
#include "baton/engine/base/units.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/operators/operator.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

using Kind = StoredType::Kind;

struct ElementType {
  const char* name;
  std::optional<StoredType> stored;
};

// By ONNX's numbers.
const std::array<ElementType, 27> kElementTypes = {{
    {"undefined"},
    {"float32", {{Kind::real, 4}}},
    {"uint8", {{Kind::unsigned_integer, 1}}},
    {"int8", {{Kind::signed_integer, 1}}},
    {"uint16", {{Kind::unsigned_integer, 2}}},
    {"int16", {{Kind::signed_integer, 2}}},
    {"int32", {{Kind::signed_integer, 4}}},
    {"int64", {{Kind::signed_integer, 8}}},
    {"string"},
    {"bool", {{Kind::boolean, 1}}},
    {"float16", {{Kind::real, 2}}},
    {"float64", {{Kind::real, 8}}},
    {"uint32", {{Kind::unsigned_integer, 4}}},
    {"uint64", {{Kind::unsigned_integer, 8}}},
    {"complex64"},
    {"complex128"},
    {"bfloat16", {{Kind::bfloat, 2}}},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
}};

/// Values in memory, each in the low bytes of a cell.
struct Cells {
  std::span<const std::byte> bytes;
  size_t width = 0;

  template <typename Field>
  static Cells of(const Field& field) {
    return {std::as_bytes(std::span(field.data(), field.size())), sizeof(*field.data())};
  }
};

Cells cells_of(const onnx::TensorProto& proto, StoredType stored) {
  if (proto.has_raw_data()) return {std::as_bytes(std::span(proto.raw_data())), stored.bytes};
  if (stored.kind == Kind::real && stored.bytes == 4) return Cells::of(proto.float_data());
  if (stored.kind == Kind::real && stored.bytes == 8) return Cells::of(proto.double_data());
  if (stored.kind == Kind::unsigned_integer && stored.bytes >= 4) return Cells::of(proto.uint64_data());
  return stored.bytes == 8 ? Cells::of(proto.int64_data()) : Cells::of(proto.int32_data());
}

void require_values(const Shape& shape, uint64_t bytes, size_t width) {
  const auto count = static_cast<uint64_t>(element_count(shape));
  if (bytes == count * width) return;
  throw error(Code::data, "its shape {} needs {} values, but it holds {}", to_string(shape), count,
              static_cast<double>(bytes) / static_cast<double>(width));
}

uint64_t whole_number(const onnx::StringStringEntryProto& entry) {
  uint64_t value = 0;
  const char* end = entry.value().data() + entry.value().size();
  if (const auto result = std::from_chars(entry.value().data(), end, value);
      result.ec == std::errc() && result.ptr == end)
    return value;
  throw error(Code::data, "its {} '{}' is not a number of bytes", entry.key(), entry.value());
}

/// Links are refused too, because an archive from elsewhere can hold one that points at a private file.
std::filesystem::path confined(const std::filesystem::path& folder, const std::string& location) {
  const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  bool leaves = location.empty() || location.find('\0') != std::string::npos || relative.is_absolute() ||
                *relative.begin() == "..";
  std::filesystem::path path = folder;
  for (const std::filesystem::path& part : relative) {
    struct stat status {};
    path /= part;
    if (leaves || lstat(path.c_str(), &status) != 0) continue;
    leaves = S_ISLNK(status.st_mode) || (S_ISREG(status.st_mode) && status.st_nlink > 1);
  }
  if (!leaves) return path;
  throw error(Code::data, "its data path '{}' leaves the model's folder, or is a link", location)
      .hint("copy the data file beside the model; a link, hard or symbolic, is not followed");
}

}  // namespace

std::optional<StoredType> onnx_stored_type(int64_t code) {
  return code >= 0 && code < std::ssize(kElementTypes) ? kElementTypes[code].stored : std::nullopt;
}

std::string onnx_type_name(int64_t code) {
  return code >= 0 && code < std::ssize(kElementTypes) ? kElementTypes[code].name
                                                       : fmt::format("number {}", code);
}

Tensor TensorReader::take(onnx::TensorProto& proto) {
  const std::optional<StoredType> stored = onnx_stored_type(proto.data_type());
  if (!stored) throw error(Code::unsupported, "type {} is not supported", onnx_type_name(proto.data_type()));
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) return read_external(proto, *stored, shape);
  Cells cells = cells_of(proto, *stored);
  require_values(shape, cells.bytes.size(), cells.width);
  // Released here either way, so that a model is never in memory twice.
  const std::shared_ptr<std::string> raw(proto.release_raw_data());
  if (raw) cells.bytes = std::as_bytes(std::span(*raw));
  constexpr size_t kWorthKeeping = 1 << 20;
  if (raw && raw->size() >= kWorthKeeping && proto.data_type() == onnx::TensorProto::FLOAT) {
    return {{DType::f32, shape}, std::shared_ptr<std::byte>(raw, reinterpret_cast<std::byte*>(raw->data()))};
  }
  Tensor tensor = read_elements(*stored, shape, [&](std::span<std::byte> out) {
    for (size_t done = 0; done < out.size(); done += stored->bytes) {
      std::memcpy(&out[done], cells.bytes.data(), stored->bytes);
      cells.bytes = cells.bytes.subspan(cells.width);
    }
  });
  google::protobuf::RepeatedField<float>().Swap(proto.mutable_float_data());
  return tensor;
}

Tensor TensorReader::refer(const onnx::TensorProto& proto, const std::shared_ptr<FileValues>& file,
                           FileSpan raw_data) {
  const std::optional<StoredType> stored = onnx_stored_type(proto.data_type());
  BATON_CHECK(stored.has_value());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) return read_external(proto, *stored, shape);
  require_values(shape, raw_data.bytes, stored->bytes);
  return refer_to_elements(file, raw_data.offset, *stored, shape);
}

Tensor TensorReader::read_external(const onnx::TensorProto& proto, StoredType stored, const Shape& shape) {
  const uint64_t needed = element_count(shape) * stored.bytes;
  std::string location;
  uint64_t offset = 0;
  uint64_t length = needed;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = whole_number(entry);
    if (entry.key() == "length") length = whole_number(entry);
  }
  const std::filesystem::path path = confined(folder_, location);
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    throw error(Code::file, "its data file {} is missing", path.string())
        .hint("this model keeps its weights in a second file; copy both");
  }
  std::shared_ptr<FileValues>& values = data_files_[path];
  if (!values) values = std::make_shared<FileValues>(path);
  const InputFile& file = values->file();
  if (length != needed)
    throw error(Code::data, "its shape {} needs {} bytes, but its stated length is {}", to_string(shape),
                needed, length);
  if (offset > file.size() || needed > file.size() - offset) {
    throw error(Code::data, "{} is truncated: it has {} bytes, but {} are needed from byte {}", path.string(),
                file.size(), needed, offset);
  }
  Tensor tensor = refer_to_elements(values, offset, stored, shape);
  // Many tensors may name the same bytes.
  if (!is_reference(tensor)) external_bytes_ += tensor.type().bytes();
  if (external_bytes_ > static_cast<uint64_t>(physical_memory_bytes())) {
    throw error(Code::limit, "the weights take over {}, more than this machine's memory",
                format_bytes(static_cast<double>(external_bytes_)));
  }
  return tensor;
}

void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(onnx_type(tensor.dtype())));
  for (const int64_t dimension : tensor.shape()) proto.add_dims(dimension);
}

}  // namespace baton
