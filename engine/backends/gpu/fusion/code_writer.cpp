#include "baton/engine/backends/gpu/fusion/code_writer.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <numeric>

namespace baton::gpu {
namespace {

/// No load takes more elements at once.
constexpr int64_t kWidestAlignment = 16;

/// Indices are unsigned, so that dividing them is cheap. Adding this subtracts where it is negative.
std::string number(int64_t value) { return fmt::format("{}U", static_cast<std::uint32_t>(value)); }

std::string times(const std::string& place, int64_t factor) {
  return factor == 1 ? place : fmt::format("{} * {}", place, number(factor));
}

bool is_unchanged(const ShiftedAxis& axis) {
  return axis.size == axis.source_size && axis.multiply == 1 && axis.shift == 0 && axis.divide == 1;
}

}  // namespace

void CodeWriter::line(const std::string& statement) {
  text_ += std::string(2 * scopes_.size(), ' ') + statement + "\n";
}

void CodeWriter::open(const std::string& head) {
  line(head + " {");
  scopes_.emplace_back();
}

void CodeWriter::close() {
  scopes_.pop_back();
  line("}");
}

const std::string* CodeWriter::find(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return &found->second;
  }
  return nullptr;
}

std::string CodeWriter::let(const std::string& expression) {
  const bool is_name =
      std::ranges::all_of(expression, [](char c) { return std::isalnum(c) != 0 || c == '_'; });
  if (is_name) return expression;
  if (const std::string* known = find(expression)) return *known;
  std::string name = fmt::format("v{}", variables_++);
  line(fmt::format("const auto {} = {};", name, expression));
  remember(expression, name);
  return name;
}

std::string CodeWriter::quotient(const std::string& value, int64_t divisor) {
  return divisor == 1 ? value : let(fmt::format("{} / {}", value, number(divisor)));
}

std::string CodeWriter::remainder(const std::string& value, int64_t divisor) {
  return divisor == 1 ? "0U" : let(fmt::format("{} % {}", value, number(divisor)));
}

void CodeWriter::know_parts(const std::string& value, int64_t divisor, const std::string& whole,
                            const std::string& rest) {
  remember(fmt::format("{} / {}", value, number(divisor)), whole);
  remember(fmt::format("{} % {}", value, number(divisor)), rest);
}

Index CodeWriter::within(const Index& index, int64_t period) {
  const int64_t alignment = std::gcd(index.alignment, period);
  const int64_t offset = ((index.offset % alignment) + alignment) % alignment;
  const int64_t moved = index.offset - offset;
  return {moved == 0 ? index.base : let(fmt::format("{} + {}", index.base, number(moved))), offset,
          alignment};
}

Names CodeWriter::places(std::string value, const Ints& sizes) {
  Names found(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 1;) {
    found[axis] = remainder(value, sizes[axis]);
    value = quotient(value, sizes[axis]);
  }
  found[0] = value;
  return found;
}

Index CodeWriter::strided(const Index& index, const Shape& shape, const Strided& view) {
  // Axes that follow each other without a jump are merged.
  Ints sizes;
  Ints strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!sizes.empty() && strides.back() == view.strides[axis] * shape[axis]) {
      sizes.back() *= shape[axis];
      strides.back() = view.strides[axis];
    } else {
      sizes.push_back(shape[axis]);
      strides.push_back(view.strides[axis]);
    }
  }
  if (sizes.empty()) return {number(view.offset)};
  if (strides == Ints{1} && view.offset == 0) return index;
  const Index near = within(index, sizes.back());
  const Names at = places(near.base, sizes);
  Names terms = view.offset == 0 ? Names{} : Names{number(view.offset)};
  int64_t alignment = strides.back() == 1 ? std::gcd(near.alignment, view.offset) : 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (strides[axis] != 0) terms.push_back(times(at[axis], strides[axis]));
    if (axis + 1 < sizes.size()) alignment = std::gcd(alignment, strides[axis]);
  }
  return {terms.empty() ? "0U" : let(fmt::format("{}", fmt::join(terms, " + "))),
          near.offset * strides.back(), std::gcd(alignment, kWidestAlignment)};
}

GuardedIndex CodeWriter::shifted(const Index& index, std::vector<ShiftedAxis> axes) {
  // An axis takes in those after it that do not change, so that more neighbours stay together. That of the
  // channels stays apart if it is long enough, because the kernel may know that place already.
  while (axes.size() > 1 && is_unchanged(axes.back()) && axes.back().size % 4 != 0) {
    const int64_t inner = axes.back().size;
    ShiftedAxis& outer = axes[axes.size() - 2];
    if (outer.multiply != 1 || outer.divide != 1) break;
    outer = {
        .size = outer.size * inner, .source_size = outer.source_size * inner, .shift = outer.shift * inner};
    axes.pop_back();
  }
  const ShiftedAxis& last = axes.back();
  const bool keeps_neighbours = last.multiply == 1 && last.divide == 1;
  const Index near =
      within(index, keeps_neighbours ? std::gcd(std::gcd(last.size, last.source_size), last.shift) : 1);
  Ints sizes;
  for (const ShiftedAxis& axis : axes) sizes.push_back(axis.size);
  const Names at = places(near.base, sizes);
  Names conditions;
  std::string source;
  std::string anchor;
  int64_t jump = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const ShiftedAxis& axis = axes[i];
    std::string place = times(at[i], axis.multiply);
    place = let(axis.shift == 0 ? place : fmt::format("{} + {}", place, number(axis.shift)));
    // A place before the first has wrapped around, and is far beyond the last.
    const int64_t highest = ((axis.size - 1) * axis.multiply) + axis.shift;
    const int64_t end = ((axis.source_size - 1) * axis.divide) + 1;
    if (axis.shift < 0 || highest >= end)
      conditions.push_back(let(fmt::format("{} < {}", place, number(end))));
    if (axis.divide > 1) conditions.push_back(let(remainder(place, axis.divide) + " == 0"));
    place = quotient(place, axis.divide);
    const std::string unshifted = axis.divide == 1 ? times(at[i], axis.multiply) : place;
    anchor = let(i == 0 ? unshifted : fmt::format("{} + {}", times(anchor, axis.source_size), unshifted));
    jump = (jump * axis.source_size) + (axis.divide == 1 ? axis.shift : 0);
    source = i == 0 ? place : let(fmt::format("{} + {}", times(source, axis.source_size), place));
  }
  if (conditions.empty()) return {"true", {source, near.offset, near.alignment}, anchor, jump};
  const std::string exists = let(fmt::format("{}", fmt::join(conditions, " && ")));
  return {
      exists, {let(fmt::format("{} ? {} : 0U", exists, source)), near.offset, near.alignment}, anchor, jump};
}

}  // namespace baton::gpu
