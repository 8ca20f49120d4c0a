#include "baton/engine/data/pictures/jpeg_file.h"

// clang-format off: libjpeg's header needs FILE before it.
#include <jerror.h>
#include <jpeglib.h>
#include <cstdio>
// clang-format on
#include <array>
#include <csetjmp>

namespace baton {

/// libjpeg reports a failure by a call that must not return. That jumps back to attempt(), over frames that
/// own nothing.
struct JpegReader::State {
  static State& of(j_common_ptr decoder) { return *static_cast<State*>(decoder->client_data); }

  [[noreturn]] static void fail(j_common_ptr decoder) {
    decoder->err->format_message(decoder, of(decoder).message.data());
    std::longjmp(of(decoder).exit, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  static void warn(j_common_ptr decoder, int level) {
    // Cameras write such flaws into pictures that are whole.
    const int code = decoder->err->msg_code;
    const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                             code == JWRN_NOT_SEQUENTIAL || code == JWRN_ADOBE_XFORM;
    if (level < 0 && !is_harmless) fail(decoder);
  }

  /// Each scan of a progressive file passes over the whole picture, so a small file could take hours.
  static void limit_scans(j_common_ptr decoder) {
    constexpr int kMostScans = 500;
    if (of(decoder).decoder.input_scan_number <= kMostScans) return;
    decoder->err->msg_code = JERR_BAD_PROGRESSION;
    fail(decoder);
  }

  template <typename Calls>
  void attempt(Calls calls) {
    if (setjmp(exit) != 0)  // NOLINT(modernize-avoid-setjmp-longjmp)
      throw error(Code::data, "it is a damaged JPEG: {}", message.data());
    calls();
  }

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { jpeg_destroy_decompress(&decoder); }

  jpeg_decompress_struct decoder{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  std::jmp_buf exit{};
  std::array<char, JMSG_LENGTH_MAX> message{};
};

JpegReader::JpegReader(std::string_view bytes) : state_(std::make_unique<State>()) {
  jpeg_decompress_struct& decoder = state_->decoder;
  decoder.err = jpeg_std_error(&state_->errors);
  decoder.client_data = state_.get();
  state_->errors.error_exit = State::fail;
  state_->errors.emit_message = State::warn;
  state_->progress.progress_monitor = State::limit_scans;
  state_->attempt([&] {
    jpeg_create_decompress(&decoder);
    decoder.progress = &state_->progress;
    jpeg_mem_src(&decoder, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&decoder, TRUE);
  });
}

JpegReader::~JpegReader() = default;

Extent JpegReader::size() const { return {state_->decoder.image_height, state_->decoder.image_width}; }

bool JpegReader::has_inks() const {
  return state_->decoder.jpeg_color_space == JCS_CMYK || state_->decoder.jpeg_color_space == JCS_YCCK;
}

Picture JpegReader::decode(int divisor) {
  jpeg_decompress_struct& decoder = state_->decoder;
  decoder.out_color_space = has_inks() ? JCS_CMYK : JCS_RGB;
  decoder.dct_method = JDCT_ISLOW;
  decoder.scale_num = 1;
  decoder.scale_denom = divisor;
  state_->attempt([&] { jpeg_start_decompress(&decoder); });

  const size_t row_bytes = size_t{decoder.output_width} * decoder.output_components;
  Picture picture{.size = {decoder.output_height, decoder.output_width},
                  .pixels = std::vector<uint8_t>(row_bytes * decoder.output_height),
                  .shrunk_by = divisor};
  std::vector<JSAMPROW> rows;
  for (size_t row = 0; row < decoder.output_height; ++row) rows.push_back(&picture.pixels[row * row_bytes]);
  state_->attempt([&] {
    while (decoder.output_scanline < decoder.output_height)
      jpeg_read_scanlines(&decoder, &rows[decoder.output_scanline],
                          decoder.output_height - decoder.output_scanline);
    jpeg_finish_decompress(&decoder);
  });
  return picture;
}

}  // namespace baton
