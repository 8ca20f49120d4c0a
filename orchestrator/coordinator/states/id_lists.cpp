#include "baton/orchestrator/coordinator/states/id_lists.h"

#include <cstring>

#include "baton/protocol/privacy/blinding.h"

namespace baton {

std::string points_of_others(const Descriptions& descriptions, const std::string& party) {
  std::string points;
  for (const auto& [owner, description] : descriptions) {
    if (owner == party) continue;
    for (const SourceDescription& source : description.sources) points += source.points;
  }
  return points;
}

void replace_points_of_others(Descriptions& descriptions, const std::string& party, std::string_view points) {
  for (auto& [owner, description] : descriptions) {
    if (owner == party) continue;
    for (SourceDescription& source : description.sources) {
      source.points = points.substr(0, source.points.size());
      points.remove_prefix(source.points.size());
    }
  }
}

void turn_points_into_ids(Descriptions& descriptions) {
  for (auto& [owner, description] : descriptions) {
    for (SourceDescription& source : description.sources) {
      size_t at = 0;
      for (std::vector<uint64_t>* ids : {&source.ids, &source.loose_ids}) {
        // All bits in the middle of a point's encoding are evenly spread.
        for (uint64_t& id : *ids)
          std::memcpy(&id, &source.points.at((kPointBytes * at++) + sizeof(id)), sizeof(id));
      }
      source.points = {};
    }
  }
}

}  // namespace baton
