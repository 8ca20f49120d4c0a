// The `data` section: one block, which may have an owner, or the owned blocks of a vertical split.
#include <algorithm>
#include <unordered_map>
#include "baton/orchestrator/experiment/sections.h"
#include "baton/protocol/ownership.h"

namespace baton {
namespace {

std::vector<Setting*> blocks_of(Experiment& experiment) {
  Setting& data = experiment.document.at("data");
  if (!data.is_list()) return {&data};
  std::vector<Setting*> blocks;
  for (Setting& block : data.items()) blocks.push_back(&block);
  if (blocks.empty()) throw data.fault(Code::value, "'data' has no block");
  return blocks;
}

/// A local owner's files are on this machine, so they are described here and then let go.
Description describe_here(Experiment& experiment, Device& device, const Describe& request) {
  const auto locate = [&](const std::string& name) {
    std::error_code ignored;
    device.data_folders.insert(std::filesystem::weakly_canonical(name, ignored).parent_path());
    return name;
  };
  return describe_block(read_request(request, locate, experiment.warnings), request);
}

Description read_owner(Experiment& experiment, Setting& block, const std::filesystem::path& folder,
                       const AskOwner& ask) {
  const Setting& name = block.at("device");
  check_device_name(experiment, name);
  if (std::ranges::count(experiment.owned, name.text(), &OwnedBlock::device) > 0)
    throw name.fault(Code::value, "'{}' owns two blocks; put its fields in one", name.text());
  Device& device = *std::ranges::find(experiment.devices, name.text(), &Device::name);
  if (device.local) read_path(block.get("root", "."), folder);
  block.at("train");
  OwnedBlock& owned = experiment.owned.emplace_back(OwnedBlock{
      .device = device.name, .request = make_request(block, experiment.seed), .where = name.where()});
  if (!device.local && !ask) {
    throw name
        .fault(Code::unsupported, "only 'baton run' can ask the device '{}' about its data", device.name)
        .hint(fmt::format(
            "to try the experiment on files of the same shapes here, add --set devices.{}.launch=local",
            device.name));
  }
  Description description;
  try {
    description = device.local ? describe_here(experiment, device, owned.request)
                               : ask(experiment, device.name, owned.request);
  } catch (const Error& failure) {
    throw failure.within(fmt::format("device '{}'", device.name)).at(name.where());
  }
  owned.checksum = checksum_of(description);
  const Names fields = names_of(description.sources[0].fields);
  owned.kept_fields = {fields.begin(), fields.end()};
  Setting& sent = block.get("send", Setting::list());
  for (const Setting& field : sent.is_scalar() ? std::list{sent} : sent.items())
    owned.kept_fields.erase(field.choice(fields));
  return description;
}

/// Finds the rows of one source that all parties have, in the first party's order.
void match_rows(Experiment& experiment, const std::vector<Setting*>& blocks,
                const std::vector<Description>& descriptions, size_t source) {
  const char* what = source == 0 ? "training" : "test";
  std::vector<std::unordered_map<uint64_t, int64_t>> rows_by_id(blocks.size());
  for (size_t party = 0; party < blocks.size(); ++party) {
    const std::vector<uint64_t>& ids = descriptions[party].sources.at(source).ids;
    for (int64_t row = 0; row < std::ssize(ids); ++row) rows_by_id[party][ids[row]] = row;
  }
  for (const uint64_t id : descriptions[0].sources.at(source).ids) {
    if (!std::ranges::all_of(rows_by_id, [&](const auto& rows) { return rows.contains(id); })) continue;
    for (size_t party = 0; party < blocks.size(); ++party)
      experiment.owned[party].rows.at(source).push_back(rows_by_id[party][id]);
  }
  const size_t matched = experiment.owned[0].rows.at(source).size();
  const bool drops = std::ranges::any_of(blocks, [](Setting* block) {
    return block->get("unmatched", "refuse").choice({"refuse", "drop"}) == "drop";
  });
  for (size_t party = 0; party < blocks.size(); ++party) {
    const size_t own = rows_by_id[party].size();
    if (own == matched) continue;
    const OwnedBlock& owned = experiment.owned[party];
    const std::string found = fmt::format("{} of the {} {} ids of device '{}' are not on every other device",
                                          own - matched, own, what, owned.device);
    if (!drops || matched == 0)
      throw Error(Code::data, found)
          .at(owned.where)
          .hint("all blocks need the same sources; 'unmatched: drop' leaves such rows out");
    experiment.warnings.push_back({owned.where, found + ", and are left out"});
  }
}

void add_fields(const OwnedBlock& owned, const Description& description, size_t source, Dataset& data) {
  const auto id = owned.request.block.find("id");
  for (FieldDescription field : description.sources.at(source).fields) {
    if (id != owned.request.block.end() && id->second == field.name) continue;
    if (const Field* twin = data.find(field.name))
      throw error(Code::data, "devices '{}' and '{}' both have a field '{}'", twin->owner, owned.device,
                  field.name)
          .at(owned.where)
          .hint("give each party's fields their own names");
    if (!owned.rows.at(source).empty()) field.type.shape[0] = std::ssize(owned.rows.at(source));
    data.fields.push_back({field.name, Tensor(field.type, nullptr), field.pictures,
                           fmt::format("(on {})", owned.device), owned.where, owned.device});
  }
}

}  // namespace

void read_data_transforms(Experiment& experiment) {
  Objective& objective = experiment.objective;
  for (Setting* block : blocks_of(experiment))
    std::ranges::copy(read_transforms(block->get("transforms", Setting::list()), objective.data),
                      std::back_inserter(objective.transforms));
}

void read_data(Experiment& experiment, const std::filesystem::path& folder, const AskOwner& ask) {
  const std::vector<Setting*> blocks = blocks_of(experiment);
  std::vector<Description> descriptions;
  for (Setting* block : blocks) {
    Names keys = {"root", "train", "test", "transforms", "labelled", "unlabelled", "device"};
    const bool is_owned = blocks.size() > 1 || block->find("device") != nullptr;
    if (is_owned) keys.emplace_back("send");
    if (blocks.size() > 1) keys.insert(keys.end(), {"id", "unmatched"});
    block->allow(keys, {"validation", "classes"});
    if (blocks.size() > 1) block->get("id", "id");
    if (is_owned) {
      descriptions.push_back(read_owner(experiment, *block, folder, ask));
      continue;
    }
    const std::filesystem::path root = read_path(block->get("root", "."), folder);
    const DataBlock data = read_data_block(
        *block, [&](const std::string& name) { return root / name; }, experiment.seed, experiment.warnings);
    experiment.objective.data = data.train;
    experiment.test = data.test;
  }
  for (size_t source = 0; source < 2; ++source) {
    if (blocks.size() > 1) match_rows(experiment, blocks, descriptions, source);
    for (size_t party = 0; party < descriptions.size(); ++party)
      add_fields(experiment.owned[party], descriptions[party], source,
                 source == 0 ? experiment.objective.data : experiment.test);
  }
  if (experiment.objective.data.fields.empty())
    throw blocks[0]->fault(Code::data, "the data has no field but its ids");
  read_data_transforms(experiment);
}

}  // namespace baton
