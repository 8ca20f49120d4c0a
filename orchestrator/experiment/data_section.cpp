// The `data` section: one block, which may have an owner, or the owned blocks of a vertical split.
#include <fmt/ranges.h>
#include <algorithm>
#include <unordered_map>
#include "baton/orchestrator/experiment/sections.h"
#include "baton/protocol/ownership.h"

namespace baton {
namespace {

struct ReadBlock {
  std::map<std::string, std::string> block;
  DataBlock data;
  std::set<std::filesystem::path> folders;
};

/// A local owner's files are on this machine, so they are described here and then let go. `read` carries them
/// from one client to the next, in case it has the same.
Description describe_here(Experiment& experiment, Device& device, const Describe& request, ReadBlock& read) {
  if (read.block != request.block) {
    read = {request.block};
    const auto locate = [&](const std::string& name) {
      std::error_code ignored;
      read.folders.insert(std::filesystem::weakly_canonical(name, ignored).parent_path());
      return name;
    };
    read.data = read_request(request, locate, experiment.warnings);
  }
  device.data_folders = read.folders;
  return describe_block(take_share(read.data, request), request);
}

Description survey(Experiment& experiment, OwnedBlock& owned, const AskOwner& ask, ReadBlock& read) {
  Device& device = *std::ranges::find(experiment.devices, owned.device, &Device::name);
  if (!device.local && !ask) {
    throw error(Code::unsupported,
                "this command starts no agent, so it cannot ask the device '{}' about its data", device.name)
        .at(owned.where)
        .hint(fmt::format(
            "to try the experiment on files of the same shapes here, add --set devices.{}.launch=local",
            device.group.empty() ? device.name : device.group));
  }
  try {
    Description description = device.local ? describe_here(experiment, device, owned.request, read)
                                           : ask(experiment, device.name, owned.request);
    owned.checksum = checksum_of(description);
    const Names fields = names_of(description.sources[0].fields);
    owned.kept_fields = {fields.begin(), fields.end()};
    return description;
  } catch (const Error& failure) {
    throw failure.within(fmt::format("device '{}'", device.name)).at(owned.where);
  }
}

Description read_owner(Experiment& experiment, Setting& block, const std::string& device,
                       const Describe& request, const AskOwner& ask, ReadBlock& read) {
  const Setting& name = block.at("device");
  if (std::ranges::count(experiment.owned, device, &OwnedBlock::device) > 0)
    throw name.fault(Code::value, "'{}' owns two blocks; put its fields in one", device);
  OwnedBlock& owned = experiment.owned.emplace_back(
      OwnedBlock{.device = device, .request = request, .where = name.where(), .holder = name.text()});
  Description description = survey(experiment, owned, ask, read);
  Setting& sent = block.get("send", Setting::list());
  for (const Setting& field : sent.is_scalar() ? std::list{sent} : sent.items())
    owned.kept_fields.erase(field.choice(names_of(description.sources[0].fields)));
  return description;
}

std::string describe_samples(const SourceDescription& source) {
  Names fields;
  for (FieldDescription field : source.fields) {
    field.type.shape.erase(field.type.shape.begin());
    fields.push_back(
        fmt::format("{}: {}{}", field.name, to_string(field.type), field.pictures ? " pictures" : ""));
  }
  return fmt::format("{}", fmt::join(fields, ", "));
}

Describe request_of_client(Describe request, const Clients& clients, int index) {
  request.client = index;
  request.partition = clients.partition;
  const std::map<std::string, std::string> words = {{"{client}", clients.members[index].name},
                                                    {"{index}", std::to_string(index)}};
  for (auto& entry : request.block) {
    for (const auto& [word, value] : words) {
      for (size_t at = 0; (at = entry.second.find(word, at)) != std::string::npos;)
        entry.second.replace(at, word.size(), value);
    }
  }
  return request;
}

/// Returns what they have together.
Description read_clients_data(Experiment& experiment, Clients& clients, Setting& block,
                              const Describe& request, const AskOwner& ask) {
  Description all;
  ReadBlock read;
  for (int index = 0; index < std::ssize(clients.members); ++index) {
    Client& client = clients.members[index];
    const Description own =
        read_owner(experiment, block, client.name, request_of_client(request, clients, index), ask, read);
    if (index == 0) all = own;
    for (size_t source = 0; source < 2; ++source) {
      SourceDescription& sum = all.sources.at(source);
      if (describe_samples(own.sources.at(source)) != describe_samples(sum)) {
        throw block.at("device").fault(
            Code::data, "the samples of device '{}' are {}, but those of '{}' are {}", client.name,
            describe_samples(own.sources.at(source)), clients.members[0].name, describe_samples(sum));
      }
      if (!sum.fields.empty()) client.samples.at(source) = own.sources.at(source).fields[0].type.shape[0];
      for (FieldDescription& field : sum.fields)
        field.type.shape[0] += index == 0 ? 0 : client.samples.at(source);
    }
  }
  if (clients.partition.clients == 1 && clients.members.size() > 1 &&
      experiment.owned[0].checksum == experiment.owned[1].checksum) {
    experiment.warnings.push_back(
        {experiment.owned[0].where, fmt::format("'{}' and '{}' have the same data; put {{client}} in a path, "
                                                "or deal one data set out with clients.partition",
                                                clients.members[0].name, clients.members[1].name)});
  }
  return all;
}

Description read_owned(Experiment& experiment, Setting& block, const std::filesystem::path& folder,
                       const AskOwner& ask) {
  const Setting& name = block.at("device");
  check_holder_name(experiment, name);
  if (experiment.device(experiment.clients ? experiment.clients->members[0].name : name.text()).local)
    read_path(block.get("root", "."), folder);
  block.at("train");
  const Describe request = make_request(block, experiment.seed);
  if (experiment.clients) return read_clients_data(experiment, *experiment.clients, block, request, ask);
  ReadBlock read;
  return read_owner(experiment, block, name.text(), request, ask, read);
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

}  // namespace

std::vector<Setting*> data_blocks(Experiment& experiment) {
  Setting& data = experiment.document.at("data");
  if (!data.is_list()) return {&data};
  std::vector<Setting*> blocks;
  for (Setting& block : data.items()) blocks.push_back(&block);
  if (blocks.empty()) throw data.fault(Code::value, "'data' has no block");
  return blocks;
}

void add_owned_fields(const OwnedBlock& owned, const Description& description, size_t source, Dataset& data) {
  const auto id = owned.request.block.find("id");
  for (FieldDescription field : description.sources.at(source).fields) {
    if (id != owned.request.block.end() && id->second == field.name) continue;
    if (const Field* twin = data.find(field.name))
      throw error(Code::data, "devices '{}' and '{}' both have a field '{}'", twin->owner, owned.holder,
                  field.name)
          .at(owned.where)
          .hint("give each party's fields their own names");
    if (!owned.rows.at(source).empty()) field.type.shape[0] = std::ssize(owned.rows.at(source));
    data.fields.push_back({field.name, Tensor(field.type, nullptr), field.pictures,
                           fmt::format("(on {})", owned.holder), owned.where, owned.holder});
  }
}

Description survey_owner(Experiment& experiment, OwnedBlock& owned, const AskOwner& ask) {
  ReadBlock read;
  return survey(experiment, owned, ask, read);
}

void read_data_transforms(Experiment& experiment) {
  Objective& objective = experiment.objective;
  for (Setting* block : data_blocks(experiment))
    std::ranges::copy(read_transforms(block->get("transforms", Setting::list()), objective.data),
                      std::back_inserter(objective.transforms));
}

void read_data(Experiment& experiment, const std::filesystem::path& folder, const AskOwner& ask) {
  const std::vector<Setting*> blocks = data_blocks(experiment);
  std::vector<Description> descriptions;
  for (Setting* block : blocks) {
    Names keys = {"root", "train", "test", "transforms", "labelled", "unlabelled", "device"};
    const bool is_owned = blocks.size() > 1 || block->find("device") != nullptr;
    if (is_owned) keys.emplace_back("send");
    if (blocks.size() > 1) keys.insert(keys.end(), {"id", "unmatched"});
    block->allow(keys, {"validation", "classes"});
    if (blocks.size() > 1) block->get("id", "id");
    if (is_owned) {
      descriptions.push_back(read_owned(experiment, *block, folder, ask));
      continue;
    }
    const std::filesystem::path root = read_path(block->get("root", "."), folder);
    const DataBlock data = read_data_block(
        *block, [&](const std::string& name) { return root / name; }, experiment.seed, experiment.warnings);
    for (const Dataset* source : {&data.train, &data.test}) check_has_samples(*source);
    experiment.objective.data = data.train;
    experiment.test = data.test;
  }
  for (size_t source = 0; source < 2; ++source) {
    if (blocks.size() > 1) match_rows(experiment, blocks, descriptions, source);
    for (size_t party = 0; party < descriptions.size(); ++party)
      add_owned_fields(experiment.owned[party], descriptions[party], source,
                       source == 0 ? experiment.objective.data : experiment.test);
  }
  if (experiment.objective.data.fields.empty())
    throw blocks[0]->fault(Code::data, "the data has no field but its ids");
  read_data_transforms(experiment);
}

}  // namespace baton
