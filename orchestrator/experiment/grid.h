// The combinations of a sweep.
#pragma once

#include "baton/engine/base/spelling.h"

namespace baton {

struct Grid {
  static constexpr size_t kMostPoints = 10'000;

  /// Each variation is "KEY=V1,V2". A comma within brackets, braces or quotes is part of its value.
  explicit Grid(const Names& variations);

  /// "KEY=VALUE" for each key.
  Names assignments(const Names& point) const;
  /// The name depends only on the point's keys and values, so a sweep can grow and keep its runs.
  std::string folder_name(const Names& point) const;

  Names keys;
  /// A value for each key. The last key changes fastest.
  std::vector<Names> points = {{}};
};

}  // namespace baton
