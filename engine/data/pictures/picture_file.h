// JPEG and PNG, as upright RGB. The content, not the name, tells which.
#pragma once

#include <filesystem>
#include "baton/engine/samples/picture.h"

namespace baton {

struct DecodedPicture {
  Picture picture;
  /// Upright, before any shrinking.
  Extent full_size;
};

inline constexpr int64_t kUsualMostPixels = 100'000'000;

/// Turns it by its EXIF orientation, and lays it on white where it is transparent. A JPEG may come up to
/// `shrink` times smaller, which is quicker. Throws if it is damaged, or before decoding it if it has over
/// `most_pixels`. A PNG of 16 bits is cut to 8, unless it `keeps_depth`.
DecodedPicture decode_picture(std::string_view bytes, int64_t most_pixels, double shrink = 1,
                              bool keeps_depth = false);
/// Whether it is a PNG with 16 bits for each channel.
bool is_deep_picture(std::string_view bytes);

void write_png(const std::filesystem::path& path, const Picture& picture);

}  // namespace baton
