#include "baton/engine/onnx/skimming.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>
#include <array>

#include "baton/engine/base/reference.h"

namespace baton {
namespace {

namespace io = google::protobuf::io;

class Skimmer {
 public:
  explicit Skimmer(const InputFile& file) : stream_(file.descriptor()), in_(&stream_) {
    in_.PushLimit(static_cast<int>(file.size()));
  }

  std::optional<SkimmedModel> run() {
    if (!copy_message(0, model_.proto)) return std::nullopt;
    return std::move(model_);
  }

 private:
  using Wire = google::protobuf::internal::WireFormatLite;
  /// The fields that lead from the model to an initializer's values.
  static constexpr std::array<int, 3> kPath = {onnx::ModelProto::kGraphFieldNumber,
                                               onnx::GraphProto::kInitializerFieldNumber,
                                               onnx::TensorProto::kRawDataFieldNumber};

  bool copy_message(size_t depth, std::string& copy) {
    io::StringOutputStream sink(&copy);
    io::CodedOutputStream out(&sink);
    while (const std::uint32_t tag = in_.ReadTag()) {
      const bool is_on_path = tag == Wire::MakeTag(kPath.at(depth), Wire::WIRETYPE_LENGTH_DELIMITED);
      if (!(is_on_path ? copy_field_on_path(depth, tag, out) : Wire::SkipField(&in_, tag, &out)))
        return false;
    }
    return in_.BytesUntilLimit() == 0;
  }

  bool copy_field_on_path(size_t depth, std::uint32_t tag, io::CodedOutputStream& out) {
    int length = 0;
    if (!in_.ReadVarintSizeAsInt(&length) || length > in_.BytesUntilLimit()) return false;
    std::string content;
    if (depth + 1 < kPath.size()) {
      if (depth == 1) ++initializer_;
      const io::CodedInputStream::Limit outer = in_.PushLimit(length);
      if (!copy_message(depth + 1, content)) return false;
      in_.PopLimit(outer);
    } else if (static_cast<size_t>(length) >= kLeastReferredBytes) {
      model_.raw_data[initializer_] = {.offset = static_cast<uint64_t>(in_.CurrentPosition()),
                                       .bytes = static_cast<uint64_t>(length)};
      return in_.Skip(length);
    } else if (!in_.ReadString(&content, length)) {
      return false;
    }
    out.WriteTag(tag);
    out.WriteVarint64(content.size());
    out.WriteString(content);
    return true;
  }

  io::FileInputStream stream_;
  io::CodedInputStream in_;
  SkimmedModel model_;
  int initializer_ = -1;
};

}  // namespace

std::optional<SkimmedModel> skim_model(const InputFile& file) { return Skimmer(file).run(); }

}  // namespace baton
