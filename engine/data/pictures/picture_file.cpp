#include "baton/engine/data/pictures/picture_file.h"

#include <spng.h>
#include <algorithm>
#include "baton/engine/base/units.h"
#include "baton/engine/data/pictures/jpeg_file.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

using Spng = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;

/// 0 past the end.
size_t number_at(std::string_view bytes, size_t at, size_t count, bool big_endian = true) {
  size_t value = 0;
  for (size_t i = 0; i < count && at + count <= bytes.size(); ++i)
    value = (value << 8U) | static_cast<uint8_t>(bytes[at + (big_endian ? i : count - 1 - i)]);
  return value;
}

/// From 1, which is upright, to 8.
size_t exif_orientation(std::string_view tiff) {
  constexpr size_t kTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const bool big = tiff.starts_with("MM");
  const size_t directory = number_at(tiff, 4, 4, big);
  for (size_t index = 0; index < number_at(tiff, directory, 2, big); ++index) {
    const size_t entry = directory + 2 + (index * kEntryBytes);
    const size_t value = number_at(tiff, entry + 8, 2, big);
    if (number_at(tiff, entry, 2, big) == kTag && value >= 1 && value <= 8) return value;
  }
  return 1;
}

size_t jpeg_orientation(std::string_view bytes) {
  constexpr size_t kApp1 = 0xFFE1;
  constexpr size_t kStartOfScan = 0xFFDA;
  for (size_t at = 2, marker = 0; (marker = number_at(bytes, at, 2)) > 0xFF00 && marker != kStartOfScan;
       at += 2 + number_at(bytes, at + 2, 2)) {
    if (marker == kApp1 && at + 10 <= bytes.size() && bytes.substr(at + 4, 4) == "Exif")
      return exif_orientation(bytes.substr(at + 10));
  }
  return 1;
}

DecodedPicture upright(DecodedPicture stored, size_t orientation) {
  if (orientation == 1) return stored;
  const bool swaps = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto turned = [&](Extent size) { return swaps ? Extent{size.width, size.height} : size; };
  const auto [height, width] = stored.picture.size;
  Picture picture{turned(stored.picture.size), std::vector<uint8_t>(stored.picture.pixels.size())};
  picture.is_deep = stored.picture.is_deep;
  const int64_t bytes = picture.is_deep ? 6 : 3;
  const int64_t side = picture.shrunk_by = stored.picture.shrunk_by;
  picture.overhang = turned({from_bottom ? (height * side) - stored.full_size.height : 0,
                             from_right ? (width * side) - stored.full_size.width : 0});
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t row = from_bottom ? height - 1 - y : y;
      const int64_t column = from_right ? width - 1 - x : x;
      std::copy_n(&stored.picture.pixels[bytes * ((y * width) + x)], bytes,
                  &picture.pixels[bytes * (swaps ? (column * height) + row : (row * width) + column)]);
    }
  }
  return {std::move(picture), turned(stored.full_size)};
}

void check_pixels(Extent size, int64_t most_pixels) {
  if (size.height * size.width <= most_pixels) return;
  throw error(Code::limit, "it has {} x {} pixels, and the limit is {}", size.width, size.height,
              format_count(most_pixels))
      .hint("data.max_pixels sets the limit");
}

/// Turns four channels a pixel into three.
template <typename Channel, typename Blend>
void drop_fourth(std::vector<uint8_t>& bytes, Blend blend) {
  auto* channels = reinterpret_cast<Channel*>(bytes.data());
  for (size_t pixel = 0; pixel < bytes.size() / sizeof(Channel) / 4; ++pixel) {
    const Channel fourth = channels[(4 * pixel) + 3];
    for (size_t channel = 0; channel < 3; ++channel)
      channels[(3 * pixel) + channel] = static_cast<Channel>(blend(channels[(4 * pixel) + channel], fourth));
  }
  bytes.resize(bytes.size() / 4 * 3);
}

template <typename Channel>
void lay_on_white(std::vector<uint8_t>& bytes) {
  drop_fourth<Channel>(bytes, [](std::uint32_t colour, std::uint32_t alpha) {
    constexpr std::uint32_t kWhite = std::numeric_limits<Channel>::max();
    return ((colour * alpha) + (kWhite * (kWhite - alpha)) + (kWhite / 2)) / kWhite;
  });
}

DecodedPicture decode_jpeg(std::string_view bytes, int64_t most_pixels, double shrink) {
  JpegReader reader(bytes);
  check_pixels(reader.size(), most_pixels);
  int divisor = 8;
  while (divisor > 1 && divisor > shrink) divisor /= 2;
  Picture picture = reader.decode(divisor);
  if (reader.has_inks())
    drop_fourth<uint8_t>(picture.pixels, [](int ink, int black) { return ((ink * black) + 127) / 255; });
  return upright({std::move(picture), reader.size()}, jpeg_orientation(bytes));
}

DecodedPicture decode_png(std::string_view bytes, int64_t most_pixels, bool is_deep) {
  constexpr size_t kMostChunkBytes = 64 << 20;
  const Spng decoder(spng_ctx_new(0), spng_ctx_free);
  const auto check = [](int status) {
    if (status != 0) throw error(Code::data, "it is a damaged PNG: {}", spng_strerror(status));
  };
  check(spng_set_chunk_limits(decoder.get(), kMostChunkBytes, kMostChunkBytes));
  check(spng_set_png_buffer(decoder.get(), bytes.data(), bytes.size()));
  spng_ihdr header{};
  check(spng_get_ihdr(decoder.get(), &header));
  const Extent size{header.height, header.width};
  check_pixels(size, most_pixels);
  Picture picture{.size = size,
                  .pixels = std::vector<uint8_t>(size.height * size.width * (is_deep ? 8 : 4)),
                  .is_deep = is_deep};
  check(spng_decode_image(decoder.get(), picture.pixels.data(), picture.pixels.size(),
                          is_deep ? SPNG_FMT_RGBA16 : SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
  if (is_deep) {
    lay_on_white<std::uint16_t>(picture.pixels);
  } else {
    lay_on_white<uint8_t>(picture.pixels);
  }
  spng_exif exif{};
  return upright({std::move(picture), size},
                 spng_get_exif(decoder.get(), &exif) == 0 ? exif_orientation({exif.data, exif.length}) : 1);
}

}  // namespace

DecodedPicture decode_picture(std::string_view bytes, int64_t most_pixels, double shrink, bool keeps_depth) {
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes, most_pixels, shrink);
  if (bytes.starts_with("\x89PNG"))
    return decode_png(bytes, most_pixels, keeps_depth && is_deep_picture(bytes));
  throw error(Code::data, "it is {}", bytes.empty() ? "empty" : "neither a JPEG nor a PNG");
}

bool is_deep_picture(std::string_view bytes) {
  constexpr size_t kDepthOffset = 24;
  return bytes.starts_with("\x89PNG") && number_at(bytes, kDepthOffset, 1) == 16;
}

void write_png(const std::filesystem::path& path, const Picture& picture) {
  const Spng encoder(spng_ctx_new(SPNG_CTX_ENCODER), spng_ctx_free);
  spng_ihdr header{static_cast<std::uint32_t>(picture.size.width),
                   static_cast<std::uint32_t>(picture.size.height), 8, SPNG_COLOR_TYPE_TRUECOLOR};
  spng_set_option(encoder.get(), SPNG_ENCODE_TO_BUFFER, 1);
  spng_set_ihdr(encoder.get(), &header);
  int status = spng_encode_image(encoder.get(), picture.pixels.data(), picture.pixels.size(), SPNG_FMT_PNG,
                                 SPNG_ENCODE_FINALIZE);
  size_t size = 0;
  const std::unique_ptr<void, void (*)(void*)> bytes(
      status == 0 ? spng_get_png_buffer(encoder.get(), &size, &status) : nullptr, std::free);
  if (!bytes) throw error(Code::write, "cannot write {}: {}", path.string(), spng_strerror(status));
  write_file(path, {{static_cast<const std::byte*>(bytes.get()), size}});
}

}  // namespace baton
