// Matching the rows of a vertical split by their ids, which are blinded unless all files are on this machine.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include "baton/orchestrator/experiment/owners.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// How many of the first party's ids all the others would have too, if spelling did not count.
size_t count_loose_matches(const std::vector<Description>& descriptions, Source source) {
  const auto loose_ids = [&](const Description& description) -> const std::vector<uint64_t>& {
    const SourceDescription& own = description.sources.at(source);
    return own.loose_ids.empty() ? own.ids : own.loose_ids;
  };
  std::vector<uint64_t> common = loose_ids(descriptions[0]);
  for (const Description& description : descriptions) {
    const std::unordered_set<uint64_t> own(loose_ids(description).begin(), loose_ids(description).end());
    std::erase_if(common, [&](uint64_t id) { return !own.contains(id); });
  }
  return common.size();
}

}  // namespace

void match_rows(Experiment& experiment, const std::vector<Description>& descriptions, Source source) {
  const size_t parties = descriptions.size();
  std::vector<std::unordered_map<uint64_t, int64_t>> rows_by_id(parties);
  for (size_t party = 0; party < parties; ++party) {
    const std::vector<uint64_t>& ids = descriptions[party].sources.at(source).ids;
    for (int64_t row = 0; row < std::ssize(ids); ++row) rows_by_id[party][ids[row]] = row;
  }
  for (const uint64_t id : descriptions[0].sources.at(source).ids) {
    if (!std::ranges::all_of(rows_by_id, [&](const auto& rows) { return rows.contains(id); })) continue;
    for (size_t party = 0; party < parties; ++party)
      experiment.owned[party].rows.at(source).push_back(rows_by_id[party][id]);
  }
  const size_t matched = experiment.owned[0].rows.at(source).size();
  const bool drops = std::ranges::any_of(data_blocks(experiment), [](Setting* block) {
    return block->get("unmatched", "refuse").choice({"refuse", "drop"}) == "drop";
  });
  for (size_t party = 0; party < parties; ++party) {
    const size_t own = rows_by_id[party].size();
    if (own == matched) continue;
    const OwnedBlock& owned = experiment.owned[party];
    const std::string found = fmt::format("{} of the {} {} ids of device '{}' are not on every other device",
                                          own - matched, own, name_of(source), owned.device);
    const size_t loosely = count_loose_matches(descriptions, source);
    std::string spelling;
    if (loosely > matched)
      spelling = fmt::format(
          ". {} of them differ only in their spelling: in capitals, spaces, punctuation, leading zeros or a "
          "trailing '.0'",
          loosely - matched);
    // Only for a prediction do the owners spell their ids out.
    const bool predicts = !descriptions[party].sources.at(source).spelled_ids.empty();
    const char* remedy = predicts
                             ? "give each device the rows of the same ids"
                             : "all blocks need the same sources; 'unmatched: drop' leaves such rows out";
    if (!drops || matched == 0)
      throw Error(Code::data, found + spelling)
          .at(owned.where)
          .hint(spelling.empty() ? remedy : "write the ids alike on all devices");
    experiment.warnings.push_back(
        {owned.where,
         fmt::format("{}, and are left out{}{}", found, spelling,
                     predicts ? ". Only an --output that ends in .csv says whose each answer is" : "")});
  }
}

}  // namespace baton
