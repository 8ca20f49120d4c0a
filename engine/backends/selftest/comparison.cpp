#include "baton/engine/backends/selftest/comparison.h"

#include <cmath>
#include "baton/engine/graph/primitive.h"

namespace baton {

void require_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (expected.dtype() == DType::bf16) {
    const TensorType bytes{DType::u8, {2 * expected.elements()}};
    return require_close(actual.reinterpreted(bytes), expected.reinterpreted(bytes), 0);
  }
  double squares = 0;
  for (int64_t i = 0; i < expected.elements(); ++i)
    squares += std::isfinite(expected.at(i)) ? std::pow(expected.at(i), 2) : 0;
  const double typical = std::sqrt(squares / static_cast<double>(expected.elements()));
  BATON_CHECK(actual.type() == expected.type());
  for (int64_t i = 0; i < expected.elements(); ++i) {
    const double ours = actual.at(i);
    const double theirs = expected.at(i);
    if (ours == theirs || (std::isnan(ours) && std::isnan(theirs)) ||
        (expected.dtype() == DType::f32 &&
         std::abs(ours - theirs) <= tolerance * (std::abs(theirs) + typical)))
      continue;
    throw error(Code::internal, "element {} of {} is {:.7g} instead of {:.7g}", i, to_string(expected.type()),
                ours, theirs);
  }
}

bool is_coarse(const Backend& backend, const Node& node) {
  const std::string_view name = node.primitive->name;
  return backend.name().starts_with("cuda-") &&
         (name == "MatMul" || name.starts_with("Conv") || name.starts_with("Recurrence") ||
          name.find("Attention") != std::string_view::npos || name.starts_with("Head"));
}

}  // namespace baton
