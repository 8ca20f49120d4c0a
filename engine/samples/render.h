// Makes the pixels of a view: bilinear with antialiasing, then its colours, then what is erased.
#pragma once

#include "baton/engine/samples/picture_steps.h"

namespace baton {

/// `out` is [1, 3, height, width], as bytes or as floats from 0 to 255. The picture may be a shrunk copy of
/// the view's source.
void render(const View& view, const Picture& picture, const Tensor& out);
/// Both are [1, channels, height, width], and bytes or floats alike.
void render(const View& view, const Tensor& planes, const Tensor& out);

}  // namespace baton
