// Boxes on pictures, as Pascal VOC and COCO store them.
#pragma once

#include <array>
#include <filesystem>
#include "baton/engine/base/spelling.h"
#include "baton/engine/primitives/boxes.h"
#include "baton/engine/samples/picture.h"

namespace baton {

struct Annotation {
  struct Object {
    std::string name;
    /// Left, top, right and bottom, in pixels from the picture's corner.
    std::array<double, 4> edges{};
    BoxKind kind = BoxKind::plain;
    /// How an error names it, such as "annotation 17".
    std::string label;
  };

  std::string picture;
  /// 0 if the file does not say.
  Extent size;
  std::vector<Object> objects;
  /// Not empty if one of its objects is malformed.
  std::string fault;
};

/// `text` is UTF-8.
Annotation parse_voc(std::string_view text);

struct CocoFile {
  Names classes;
  std::vector<Annotation> pictures;
};
CocoFile read_coco_file(const std::filesystem::path& path);

}  // namespace baton
