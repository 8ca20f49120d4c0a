// Writes the statements of a generated function, and the arithmetic of its indices.
#pragma once

#include <map>
#include "baton/engine/runtime/geometry.h"

namespace baton::gpu {

/// The index of an element: a variable of the generated code, plus a number. Neighbouring elements share the
/// variable, and through it their arithmetic and their loads.
struct Index {
  std::string base;
  int64_t offset = 0;
  /// The variable is a multiple of this.
  int64_t alignment = 1;
};

/// Place p along an axis of `size` is place (p * multiply + shift) / divide of one of `source_size`.
struct ShiftedAxis {
  int64_t size = 1;
  int64_t source_size = 1;
  int64_t multiply = 1;
  int64_t shift = 0;
  int64_t divide = 1;
};

struct GuardedIndex {
  /// Whether there is such an element. If not, the index is still that of some element.
  std::string exists;
  Index index;
  /// Where it exists, the index's variable is `anchor` + `jump`. The taps of a window share their anchor, and
  /// a load adds the number for nothing.
  std::string anchor;
  int64_t jump = 0;
};

class CodeWriter {
 public:
  const std::string& text() const { return text_; }

  void line(const std::string& statement);
  /// A line that ends with a brace. What is named from here on is forgotten at close().
  void open(const std::string& head);
  void close();

  /// The name of a variable with this value. Each expression is written once.
  std::string let(const std::string& expression);
  /// Values that are known under any key. Null if this one is not.
  const std::string* find(const std::string& key) const;
  void remember(const std::string& key, const std::string& name) { scopes_.back()[key] = name; }

  std::string quotient(const std::string& value, int64_t divisor);
  std::string remainder(const std::string& value, int64_t divisor);
  /// Tells it that `value` is `whole` * `divisor` + `rest`.
  void know_parts(const std::string& value, int64_t divisor, const std::string& whole,
                  const std::string& rest);

  /// The index as one variable.
  std::string whole(const Index& index) { return within(index, 1).base; }
  /// The same index, whose alignment divides `period` and whose offset is below that alignment. So it lies in
  /// the same run of `period` elements as its variable.
  Index within(const Index& index, int64_t period);
  /// From an element of a view with this shape to that of its source.
  Index strided(const Index& index, const Shape& shape, const Strided& view);
  GuardedIndex shifted(const Index& index, std::vector<ShiftedAxis> axes);

 private:
  /// The places of an element along axes of these sizes.
  Names places(std::string value, const Ints& sizes);

  std::string text_;
  std::vector<std::map<std::string, std::string>> scopes_{1};
  int variables_ = 0;
};

}  // namespace baton::gpu
