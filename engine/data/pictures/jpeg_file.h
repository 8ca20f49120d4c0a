// Decodes a JPEG with libjpeg, whatever its sampling. Each call throws if the file is damaged.
#pragma once

#include "baton/engine/samples/picture.h"

namespace baton {

class JpegReader {
 public:
  /// Reads the header. The bytes must outlive it.
  explicit JpegReader(std::string_view bytes);
  ~JpegReader();
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  Extent size() const;
  /// Then each pixel has four bytes, for the inverted inks of a printer.
  bool has_inks() const;
  /// As it is stored, and `divisor` times smaller, which is 1, 2, 4 or 8.
  Picture decode(int divisor);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace baton
