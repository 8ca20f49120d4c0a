#include "support/data_files.h"
// clang-format off: libjpeg's header needs FILE before it.
#include <jpeglib.h>
#include <cstdio>
// clang-format on
#include <zlib.h>
#include "baton/engine/base/random.h"
#include "baton/engine/primitives/ops.h"

namespace baton::test {
namespace {

std::string big(uint64_t value, int bytes) {
  std::string text;
  for (int index = bytes - 1; index >= 0; --index) text += static_cast<char>(value >> (8 * index));
  return text;
}

std::string chunk(const std::string& content) {
  return big(content.size() - 4, 4) + content +
         big(crc32(0, reinterpret_cast<const Bytef*>(content.data()), content.size()), 4);
}

}  // namespace

Picture painted(Extent size, const std::function<int(int64_t, int64_t, int)>& colour) {
  Picture picture{size};
  for (int64_t at = 0; at < size.height * size.width * 3; ++at)
    picture.pixels.push_back(colour(at / 3 % size.width, at / 3 / size.width, static_cast<int>(at % 3)));
  return picture;
}

std::string jpeg_of(const Picture& picture, int orientation, Extent sampling) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct encoder{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&encoder);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &data, &size);
  encoder.image_width = picture.size.width;
  encoder.image_height = picture.size.height;
  encoder.input_components = 3;
  encoder.in_color_space = JCS_RGB;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, 98, TRUE);
  encoder.comp_info[0].h_samp_factor = static_cast<int>(sampling.width);
  encoder.comp_info[0].v_samp_factor = static_cast<int>(sampling.height);
  jpeg_start_compress(&encoder, TRUE);
  std::vector<uint8_t> pixels = picture.pixels;
  for (int64_t y = 0; y < picture.size.height; ++y) {
    JSAMPROW row = &pixels[3 * y * picture.size.width];
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  std::string bytes(data, data + size);
  std::free(data);
  const std::string exif = "Exif" + big(0, 2) + "MM" + big(42, 2) + big(8, 4) + big(1, 2) + big(0x112, 2) +
                           big(3, 2) + big(1, 4) + big(orientation, 2) + big(0, 6);
  return bytes.insert(2, big(0xFFE1, 2) + big(exif.size() + 2, 2) + exif);
}

std::string png_of(Extent size, int depth, int colour_type, const std::string& samples, const Names& chunks) {
  std::string rows;
  for (size_t at = 0, width = samples.size() / size.height; at < samples.size(); at += width)
    rows += '\0' + samples.substr(at, width);
  uLongf length = compressBound(rows.size());
  std::string packed(length, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &length, reinterpret_cast<const Bytef*>(rows.data()),
           rows.size());
  std::string bytes = "\x89PNG\r\n\x1a\n" + chunk("IHDR" + big(size.width, 4) + big(size.height, 4) +
                                                  big(depth, 1) + big(colour_type, 1) + big(0, 3));
  for (const std::string& content : chunks) bytes += chunk(content);
  return bytes + chunk("IDAT" + packed.substr(0, length)) + chunk("IEND");
}

std::string png_of(const Picture& picture) {
  return png_of(picture.size, 8, 2, {picture.pixels.begin(), picture.pixels.end()});
}

std::string in_utf16(const std::string& latin1, bool big_endian) {
  std::string bytes;
  for (const char character : latin1)
    bytes += big_endian ? std::string{'\0', character} : std::string{character, '\0'};
  return bytes;
}

void write_class_folders(const Scratch& scratch, const std::string& folder, const Names& classes, int count) {
  for (int label = 0; label < std::ssize(classes); ++label) {
    std::filesystem::create_directories(scratch / folder / classes[label]);
    for (int index = 0; index < count; ++index) {
      const RandomStream noise(label, folder, index);
      const Picture picture = painted({12 + index, 20 - (index % 5)}, [&](int64_t x, int64_t y, int channel) {
        return (channel == label ? 150 : 0) +
               static_cast<int>(100 * noise.uniform((((y * 32) + x) * 3) + channel));
      });
      scratch.write(fmt::format("{}/{}/{}.{}", folder, classes[label], index, index % 2 == 0 ? "JPG" : "png"),
                    index % 2 == 0 ? jpeg_of(picture) : png_of(picture));
    }
  }
}

ReadData::ReadData(const Scratch& scratch, const std::string& text, const Preparation& given) {
  Setting setting = yaml(text);
  setting.set("root", scratch.path().string());
  std::vector<Warning> found;
  block = read_data_block(setting, {std::identity{}, found}, 1, given);
  for (const Warning& warning : found) warnings += warning.message + "\n";
}

Tensor ReadData::all(const std::string& name, Source source, const Draw& draw) const {
  return field(name, source).gather(ops::count_to(block[source].samples()), draw);
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.elements());
  for (int64_t index = 0; index < tensor.elements(); ++index) values[index] = tensor.at(index);
  return values;
}

}  // namespace baton::test
