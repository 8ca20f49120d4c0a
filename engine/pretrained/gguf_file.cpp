#include "baton/engine/pretrained/gguf_file.h"

#include <ranges>

#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

class GgufHeader {
 public:
  template <typename T>
  void put(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  void put(const std::string& text) {
    put<uint64_t>(text.size());
    bytes += text;
  }

  void put_entry(const GgufFile::Entry& entry) {
    std::visit(Overloaded{[&](int64_t value) { put_typed(kUnsigned, static_cast<std::uint32_t>(value)); },
                          [&](float value) { put_typed(kFloat, value); },
                          [&](bool value) { put_typed(kBoolean, value); },
                          [&](const std::string& value) { put_typed(kString, value); },
                          [&](const Ints& values) { put_list<std::int32_t>(kSigned, values); },
                          [&](const std::vector<float>& values) { put_list<float>(kFloat, values); },
                          [&](const Names& values) { put_list<std::string>(kString, values); }},
               entry);
  }

  std::string bytes;

 private:
  static constexpr std::uint32_t kUnsigned = 4, kSigned = 5, kFloat = 6, kBoolean = 7, kString = 8, kList = 9;

  template <typename T>
  void put_typed(std::uint32_t type, const T& value) {
    put(type);
    put(value);
  }
  template <typename Stored, typename T>
  void put_list(std::uint32_t type, const std::vector<T>& values) {
    put_typed(kList, type);
    put<uint64_t>(values.size());
    for (const T& value : values) put(static_cast<Stored>(value));
  }
};

std::string gguf_padding(size_t bytes) {
  constexpr size_t kGgufAlignment = 32;
  return std::string((kGgufAlignment - (bytes % kGgufAlignment)) % kGgufAlignment, '\0');
}

}  // namespace

void write_gguf(const std::filesystem::path& path, const GgufFile& file) {
  GgufHeader header{"GGUF"};
  header.put<std::uint32_t>(3);
  header.put<uint64_t>(file.tensors.size());
  header.put<uint64_t>(file.metadata.size());
  for (const auto& [key, entry] : file.metadata) {
    header.put(key);
    header.put_entry(entry);
  }
  std::vector<Tensor> pieces(1);
  uint64_t offset = 0;
  for (const auto& [name, tensor] : file.tensors) {
    BATON_CHECK(tensor.dtype() == DType::f32 || tensor.dtype() == DType::f16);
    header.put(name);
    header.put<std::uint32_t>(tensor.shape().size());
    for (const int64_t size : tensor.shape() | std::views::reverse) header.put(size);
    header.put<std::uint32_t>(tensor.dtype() == DType::f32 ? 0 : 1);
    header.put(offset);
    const std::string padding = gguf_padding(tensor.type().bytes());
    pieces.insert(pieces.end(), {tensor, tensor_of_bytes(padding)});
    offset += tensor.type().bytes() + padding.size();
  }
  pieces[0] = tensor_of_bytes(header.bytes + gguf_padding(header.bytes.size()));
  write_tensors(path, pieces);
}

}  // namespace baton
