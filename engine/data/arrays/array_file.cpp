#include "baton/engine/data/arrays/array_file.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <numeric>

#include <utility>
#include "baton/engine/base/spelling.h"
#include "baton/engine/data/arrays/zip_member.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/stored_type.h"
#include "baton/engine/graph/evaluate.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

using Kind = StoredType::Kind;
constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The bytes of one array: those of a file, which zlib passes through unchanged if it is not gzipped, or of
/// an archive's member.
class Stream {
 public:
  Stream(const std::filesystem::path& path, const ArrayOptions& options)
      : file_(std::make_shared<InputFile>(path)), most_bytes_(options.most_bytes) {}

  void open(const ArrayOptions& options) {
    std::string start(std::min<uint64_t>(2, file_->size()), '\0');
    file_->read(0, std::as_writable_bytes(std::span(start)));
    if (start == "PK") return open_member(options);
    if (options.is_stated)
      throw error(Code::data, "is no NPZ archive, so it has no array '{}'", options.member);
    handle_.reset(gzdopen(dup(file_->descriptor()), "rb"));
    if (!handle_) throw error(Code::file, "cannot be opened");
    gzbuffer(handle_.get(), 1U << 17U);
    is_plain_ = gzdirect(handle_.get()) != 0;
  }

  size_t read_some(std::span<std::byte> out) {
    const size_t count = archive_ ? archive_->read(out) : gzfread(out.data(), 1, out.size(), handle_.get());
    position_ += count;
    int status = Z_OK;
    if (handle_) gzerror(handle_.get(), &status);
    if (status == Z_BUF_ERROR) throw error(Code::data, "is truncated: its gzip stream ends early");
    if (status != Z_OK) throw error(Code::data, "is damaged: its gzip stream cannot be unpacked");
    return count;
  }

  void read(std::span<std::byte> out) {
    const size_t needed = position_ + out.size();
    if (read_some(out) < out.size()) {
      throw error(Code::data, "is truncated: it ends after {} bytes, but needs at least {}", position_,
                  needed);
    }
  }

  std::string text(size_t count) {
    std::string result(count, '\0');
    read(std::as_writable_bytes(std::span(result)));
    return result;
  }

  Tensor tensor(StoredType stored, const Shape& shape) {
    return read_elements(stored, shape, [&](std::span<std::byte> out) { read(out); });
  }

  /// The rest of the stream, in memory or left on disk.
  ArrayFile array(StoredType stored, const Shape& shape) {
    const TensorType type{stored.dtype(), shape};
    if (!is_plain_ || std::cmp_less_equal(type.bytes(), most_bytes_)) return {tensor(stored, shape)};
    const uint64_t begin = position_;
    const uint64_t size = archive_ ? archive_->size() : file_->size();
    const uint64_t end = begin + (type.elements() * stored.bytes);
    if (end != size)
      throw error(Code::data, "has {} bytes, but the {} that its header announces end at {}", size,
                  to_string(type), end);
    return {Tensor(type, nullptr), false,
            [file = file_, archive = archive_, begin, stored](int64_t first, const Tensor& out) {
              uint64_t offset = begin + (first * stored.bytes);
              read_elements(stored, out, [&](std::span<std::byte> part) {
                if (archive) {
                  archive->read_at(offset, part);
                } else {
                  file->read(offset, part);
                }
                offset += part.size();
              });
            }};
  }

  std::string member;

 private:
  void open_member(const ArrayOptions& options) {
    archive_ = std::make_shared<ZipMember>(file_->path());
    Names members;
    for (const std::string& name : archive_->names()) {
      if (name.ends_with(".npy")) members.push_back(name.substr(0, name.size() - 4));
    }
    if (members.empty()) throw error(Code::data, "is a damaged .npz archive, or one without arrays");
    member = members.size() == 1 && !options.is_stated ? members[0] : options.member;
    if (std::ranges::count(members, member) == 0)
      throw error(Code::data, "has no array '{}', but {}", member, quoted_list(members))
          .hint("name one as FILE.npz:ARRAY");
    archive_->open(member + ".npy");
    is_plain_ = archive_->is_stored();
  }

  std::shared_ptr<InputFile> file_;
  int64_t most_bytes_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> handle_{nullptr, gzclose};
  std::shared_ptr<ZipMember> archive_;
  /// It is not compressed.
  bool is_plain_ = false;
  size_t position_ = 0;
};

ArrayFile read_idx(Stream& stream, char type_code, size_t rank) {
  static constexpr std::array<std::pair<char, StoredType>, 6> kTypes = {{
      {0x08, {Kind::unsigned_integer, 1, true}},
      {0x09, {Kind::signed_integer, 1, true}},
      {0x0B, {Kind::signed_integer, 2, true}},
      {0x0C, {Kind::signed_integer, 4, true}},
      {0x0D, {Kind::real, 4, true}},
      {0x0E, {Kind::real, 8, true}},
  }};
  const std::span types(kTypes);
  const auto type = std::ranges::find(types, type_code, &std::pair<char, StoredType>::first);
  if (type == types.end())
    throw error(Code::data, "has the unknown IDX element type {}", static_cast<int>(type_code));
  const Tensor dimensions = stream.tensor({Kind::unsigned_integer, 4, true}, {static_cast<int64_t>(rank)});
  Shape shape(dimensions.values<int64_t>().begin(), dimensions.values<int64_t>().end());
  const bool pictures = type->second.dtype() == DType::u8 && rank >= 3;
  if (pictures && rank == 3) shape.insert(shape.begin() + 1, 1);
  ArrayFile array = stream.array(type->second, shape);
  array.pictures = pictures;
  return array;
}

/// The text after `'key':` in the Python dictionary that heads an NPY file.
std::string_view npy_entry(std::string_view header, std::string_view key) {
  size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find(':', at);
  if (at != std::string_view::npos) at = header.find_first_not_of(' ', at + 1);
  if (at == std::string_view::npos) throw error(Code::data, "has an NPY header without '{}'", key);
  return header.substr(at);
}

StoredType npy_type(std::string_view entry) {
  const std::string_view name = entry.substr(1, entry.find(entry[0], 1) - 1);
  constexpr std::string_view kLetters = "f iub";  // in the order of Kind; NumPy has no bfloat
  if (name.size() == 3 && name[1] != ' ' && kLetters.find(name[1]) != std::string_view::npos) {
    const StoredType type{static_cast<Kind>(kLetters.find(name[1])), static_cast<size_t>(name[2] - '0'),
                          name[0] == '>'};
    if (type.valid()) return type;
  }
  throw error(Code::data, "holds elements of type '{}'", name.substr(0, 40))
      .hint("save plain numbers or booleans, for example with array.astype('float32')");
}

Shape npy_shape(std::string_view entry) {
  const size_t end = entry.find(')');
  if (entry[0] != '(' || end == std::string_view::npos) throw error(Code::data, "has a malformed NPY shape");
  Shape shape;
  for (size_t at = 1; (at = entry.find_first_not_of(" ,L", at)) < end;) {
    const auto result = std::from_chars(entry.data() + at, entry.data() + end, shape.emplace_back());
    if (result.ec != std::errc()) throw error(Code::data, "has a malformed NPY shape");
    at = result.ptr - entry.data();
  }
  return shape;
}

ArrayFile read_npy(Stream& stream) {
  constexpr int64_t kLongestHeader = 1 << 20;
  const int version = static_cast<unsigned char>(stream.text(2)[0]);
  if (version < 1 || version > 3)
    throw error(Code::data, "is NPY version {}; versions 1 to 3 are known", version);
  const int64_t length =
      stream.tensor({Kind::unsigned_integer, version == 1 ? 2U : 4U}, {}).values<int64_t>()[0];
  if (length > kLongestHeader)
    throw error(Code::limit, "has an NPY header of {} bytes; the limit is 1 MiB", length);
  const std::string header = stream.text(length);
  const StoredType type = npy_type(npy_entry(header, "descr"));
  Shape shape = npy_shape(npy_entry(header, "shape"));
  if (!npy_entry(header, "fortran_order").starts_with("True")) return stream.array(type, shape);

  std::ranges::reverse(shape);
  Ints order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  return {evaluate(find_primitive("Transpose"), {{"order", order}}, {stream.tensor(type, shape)})[0]};
}

ArrayFile read_either(Stream& stream) {
  const std::string start = stream.text(4);
  if (start[0] == 0 && start[1] == 0) return read_idx(stream, start[2], static_cast<unsigned char>(start[3]));
  if (kNpyMagic.starts_with(start) && start + stream.text(2) == kNpyMagic) return read_npy(stream);
  throw error(Code::data, "is neither an IDX nor an NPY file").hint("write arrays with numpy.save");
}

}  // namespace

ArrayFile read_array(const std::filesystem::path& path, const ArrayOptions& options) {
  Stream stream(path, options);
  try {
    stream.open(options);
    ArrayFile array = read_either(stream);
    array.member = stream.member;
    // Reading on also makes zlib verify the checksum.
    if (std::array<std::byte, 1> more{}; !array.read && stream.read_some(more) > 0) {
      throw error(Code::data, "goes on after the {} that its header announces",
                  to_string(array.values.type()));
    }
    return array;
  } catch (const Error& failure) {
    throw failure.within(path.string());
  }
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  static constexpr std::array kNames = {"<f4", "<i8", "|u1", "|b1"};
  std::string dimensions;
  for (const int64_t dimension : tensor.shape()) dimensions += fmt::format("{},", dimension);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                                   kNames.at(static_cast<size_t>(tensor.dtype())), dimensions);
  const size_t preamble = kNpyMagic.size() + 4;
  header.resize(aligned(preamble + header.size() + 1) - preamble, ' ');
  header.back() = '\n';
  const std::string start = std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(header.size() % 256) +
                            static_cast<char>(header.size() / 256) + header;
  write_file(path, {std::as_bytes(std::span(start)), tensor.bytes()});
}

}  // namespace baton
