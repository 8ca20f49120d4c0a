// Writes small ONNX files for tests.
#pragma once

#include <filesystem>
#include "baton/engine/base/tensor.h"

namespace baton::test {

/// `text` is in ONNX's own textual syntax, without the header: "name (float[N, 2] x) => (float[N] y) { ...
/// }". `initializers` are added to it.
std::string onnx_bytes(const std::string& text, const TensorMap& initializers = {}, int opset = 17);

/// The same with the initializer `name` stored outside, at `location` and `offset`.
std::string with_external_data(const std::string& bytes, const std::string& name, const std::string& location,
                               const std::string& offset = "0");

}  // namespace baton::test
