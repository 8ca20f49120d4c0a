// The `data` section: one block, which may have an owner, or the owned blocks of a vertical split.
#include <algorithm>
#include "baton/engine/data/data_block.h"
#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/experiment/owners.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

void read_unowned(Experiment& experiment, Setting& block, const std::filesystem::path& folder,
                  const ReadOptions& options) {
  read_path(block.get("root", "."), folder);
  const auto locate = [&](const std::string& name) {
    options.before_each_file();
    return name;
  };
  // A run that goes on, or is scored again, codes its data as it did at first, whatever the files say now.
  Preparation given = agreed_for(experiment, block);
  if (options.stored) given = options.stored->encodings;
  const DataBlock data = read_data_block(block,
                                         {.locate = locate,
                                          .warnings = experiment.warnings,
                                          .takes_prompts = may_have_writer(experiment),
                                          .supplies = &options.supplies},
                                         experiment.seed, given);
  for (const Source source : kSources) {
    experiment.data(source) = data[source];
    check_has_samples(data[source]);
  }
}

/// What is known here of how an owner makes a field: what the block states, and what it has been told.
Encoding owned_encoding(const Experiment& experiment, Setting& block, const std::string& field) {
  Encoding encoding = stated_encoding(block, field);
  const auto agreed = experiment.agreement.fields.find(field);
  if (agreed == experiment.agreement.fields.end()) return encoding;
  if (!agreed->second.columns.empty()) return agreed->second;
  if (encoding.names.empty()) encoding.names = agreed->second.names;
  if (encoding.steps.empty()) encoding.steps = agreed->second.steps;
  encoding.tokenizer = agreed->second.tokenizer;
  if (encoding.kind == Encoding::Kind::sentences && encoding.tokenizer)
    encoding.padding_id = ChatFormat(*encoding.tokenizer).padding_id();
  return encoding;
}

}  // namespace

std::vector<Setting*> data_blocks(Experiment& experiment) {
  Setting& data = experiment.document.at("data");
  if (!data.is_list()) return {&data};
  std::vector<Setting*> blocks;
  for (Setting& block : data.items()) blocks.push_back(&block);
  if (blocks.empty()) throw data.fault(Code::value, "'data' has no block");
  return blocks;
}

void read_data_transforms(Experiment& experiment) {
  Objective& objective = experiment.objective;
  for (Setting* block : data_blocks(experiment))
    std::ranges::copy(read_transforms(*block, objective.data), std::back_inserter(objective.transforms));
}

void read_data(Experiment& experiment, const std::filesystem::path& folder, const ReadOptions& options) {
  const std::vector<Setting*> blocks = data_blocks(experiment);
  std::vector<Description> descriptions;
  for (Setting* block : blocks) {
    std::vector<OwnedBlock> owners = owners_of(experiment, *block, folder);
    if (owners.empty()) {
      read_unowned(experiment, *block, folder, options);
    } else {
      descriptions.push_back(read_owners(experiment, *block, std::move(owners), options));
    }
  }
  for (const Source source : kSources) {
    if (blocks.size() > 1) match_rows(experiment, descriptions, source);
    std::vector<Field>& fields = experiment.data(source).fields;
    for (size_t party = 0; party < descriptions.size(); ++party) {
      const size_t known = fields.size();
      add_owned_fields(experiment.owned[party], descriptions[party], source, experiment.data(source));
      for (Field& field : std::span(fields).subspan(known))
        field.encoding = owned_encoding(experiment, *blocks[party], field.name);
    }
  }
  if (experiment.objective.data.fields.empty())
    throw blocks[0]->fault(Code::data, "the data has no field but its ids");
  read_data_transforms(experiment);
}

}  // namespace baton
