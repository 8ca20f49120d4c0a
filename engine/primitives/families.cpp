#include "baton/engine/primitives/families.h"

#include <algorithm>

namespace baton {

const std::vector<Primitive>& all_primitives() {
  static const std::vector<Primitive> primitives = [] {
    std::vector<Primitive> all;
    for (const auto family :
         {elementwise_primitives, function_primitives, layout_primitives, indexing_primitives,
          reduce_primitives, matmul_primitives, conv_primitives, pool_primitives, normalization_primitives,
          box_primitives, mask_primitives, fused_primitives, attention_primitives, head_primitives,
          head_class_primitives, cache_primitives, recurrence_primitives}) {
      std::ranges::copy(family(), std::back_inserter(all));
    }
    std::ranges::sort(all, {}, &Primitive::name);
    return all;
  }();
  return primitives;
}

bool is_elementwise(const Primitive& primitive) {
  static const std::set<std::string_view> names = [] {
    std::set<std::string_view> all;
    for (const auto family : {elementwise_primitives, function_primitives}) {
      for (const Primitive& member : family()) all.insert(member.name);
    }
    // These combine micro-batches.
    all.erase("Accumulate");
    all.erase("Collect");
    return all;
  }();
  return names.contains(primitive.name);
}

const Primitive& find_primitive(std::string_view name) {
  const auto& all = all_primitives();
  const auto found = std::ranges::lower_bound(all, name, {}, &Primitive::name);
  if (found == all.end() || found->name != name)
    throw error(Code::unsupported, "there is no primitive '{}'", name);
  return *found;
}

}  // namespace baton
