// The `data` section: one block, which may have an owner, or the owned blocks of a vertical split.
#include <fmt/ranges.h>
#include <algorithm>
#include <unordered_map>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

struct ReadBlock {
  std::map<std::string, std::string> block;
  DataBlock data;
  std::set<std::filesystem::path> folders;
  /// What becomes Device::checked_pictures.
  std::shared_ptr<const std::string> checked_pictures;
};

/// A local owner's files are on this machine, so they are described here and then let go. `read` carries them
/// from one client to the next, in case it has the same.
Description describe_here(Experiment& experiment, Device& device, const Describe& request,
                          const ReadOptions& options, ReadBlock& read) {
  if (read.block != request.block) {
    read = {request.block};
    const auto locate = [&](const std::string& name) {
      options.before_each_file();
      std::error_code ignored;
      const std::filesystem::path path = std::filesystem::weakly_canonical(name, ignored);
      const auto holds_it = [&](const std::filesystem::path& known) {
        return std::ranges::mismatch(known, path).in1 == known.end();
      };
      if (std::ranges::none_of(read.folders, holds_it))
        read.folders.insert(std::filesystem::is_directory(path, ignored) ? path : path.parent_path());
      return name;
    };
    CheckedPictures checked;
    read.data = read_request(
        request, {.locate = locate, .warnings = experiment.warnings, .checked_pictures = &checked});
    if (!checked.empty()) read.checked_pictures = std::make_shared<const std::string>(checked.text());
  }
  device.data_folders = read.folders;
  device.checked_pictures = read.checked_pictures;
  return describe_block(take_share(read.data, request), request);
}

/// An owner tells no statistics, so for a table any change of its values counts.
uint64_t coding_of(const Description& description) {
  Checksum sum;
  for (const FieldDescription& field : description.sources[kTraining].fields) {
    const bool is_fitted = field.type.dtype == DType::f32 && field.name != kBoxesField &&
                           field.vocabulary != Encoding{}.vocabulary();
    sum.add(fmt::format("{} {};", field.vocabulary, is_fitted ? field.checksum : 0));
  }
  return sum.value();
}

Description describe(Experiment& experiment, OwnedBlock& owned, const ReadOptions& options, ReadBlock& read) {
  Device& device = *std::ranges::find(experiment.devices, owned.device, &Device::name);
  if (!device.is_local() && !options.descriptions.contains(device.name)) {
    throw error(Code::unsupported,
                "this command starts no agent, so it cannot ask the device '{}' about its data", device.name)
        .at(owned.where)
        .hint(fmt::format(
            "to try the experiment on files of the same shapes here, add --set devices.{}.launch=local",
            device.group.empty() ? device.name : device.group));
  }
  try {
    Description description = device.is_local()
                                  ? describe_here(experiment, device, owned.request, options, read)
                                  : options.descriptions.at(device.name);
    owned.checksum = checksum_of(description);
    owned.coding = coding_of(description);
    const Names fields = names_of(description.sources[0].fields);
    owned.kept_fields = {fields.begin(), fields.end()};
    return description;
  } catch (const Error& failure) {
    throw failure.within(fmt::format("device '{}'", device.name)).at(owned.where);
  }
}

Description read_owner(Experiment& experiment, Setting& block, OwnedBlock named, const ReadOptions& options,
                       ReadBlock& read) {
  if (std::ranges::count(experiment.owned, named.device, &OwnedBlock::device) > 0)
    throw block.at("device").fault(Code::value, "'{}' owns two blocks; put its fields in one", named.device);
  OwnedBlock& owned = experiment.owned.emplace_back(std::move(named));
  Description description = describe(experiment, owned, options, read);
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

/// Reads each client's description of its data. Returns one description of all their samples together.
Description read_clients_data(Experiment& experiment, Setting& block, const std::vector<OwnedBlock>& owners,
                              const ReadOptions& options) {
  Clients& clients = *experiment.clients;
  Description all;
  ReadBlock read;
  for (int index = 0; index < std::ssize(clients.members); ++index) {
    Client& client = clients.members[index];
    const Description own = read_owner(experiment, block, owners[index], options, read);
    if (index == 0) all = own;
    for (const Source source : kSources) {
      SourceDescription& sum = all.sources.at(source);
      const std::vector<FieldDescription>& fields = own.sources.at(source).fields;
      for (size_t field = 0; field < std::min(fields.size(), sum.fields.size()); ++field) {
        if (fields[field].vocabulary == sum.fields[field].vocabulary) continue;
        throw block.at("device")
            .fault(Code::data, "devices '{}' and '{}' have other classes, columns or categories in '{}'",
                   clients.members[0].name, client.name, fields[field].name)
            .hint(
                "list them for all, as the block's 'classes' and a table's 'columns' and 'categories: "
                "{COLUMN: [...]}'");
      }
      // The sums start as a copy of the first client's figures.
      if (index > 0) sum.skipped += own.sources.at(source).skipped;
      if (describe_samples(own.sources.at(source)) != describe_samples(sum)) {
        throw block.at("device").fault(
            Code::data, "the samples of device '{}' are {}, but those of '{}' are {}", client.name,
            describe_samples(own.sources.at(source)), clients.members[0].name, describe_samples(sum));
      }
      if (!sum.fields.empty()) client.samples.at(source) = own.sources.at(source).fields[0].type.shape[0];
      if (index == 0) continue;
      for (FieldDescription& field : sum.fields) field.type.shape[0] += client.samples.at(source);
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

/// Checks the block's keys, and returns its owners: none, one device, or each client.
std::vector<OwnedBlock> owners_of(Experiment& experiment, Setting& block,
                                  const std::filesystem::path& folder) {
  const bool is_vertical = data_blocks(experiment).size() > 1;
  const bool is_owned = is_vertical || block.find("device") != nullptr;
  Names keys = reading_keys();
  keys.emplace_back("device");
  if (is_owned) keys.emplace_back("send");
  if (is_vertical) keys.insert(keys.end(), {"id", "unmatched"});
  block.allow(keys);
  if (!is_owned) return {};

  if (is_vertical) block.get("id", "id");
  const Setting& name = block.at("device");
  check_holder_name(experiment, name);
  const std::optional<Clients>& clients = experiment.clients;
  // Paths on another machine mean nothing here, and stay as they are written.
  if (experiment.device(clients ? clients->members[0].name : name.text()).is_local())
    read_path(block.get("root", "."), folder);
  block.at("train");  // Throws if the key is missing.
  const OwnedBlock holder{.device = name.text(),
                          .request = make_request(block, experiment.seed),
                          .where = name.where(),
                          .holder = name.text()};
  if (!clients) return {holder};

  std::vector<OwnedBlock> owners(clients->members.size(), holder);
  for (int index = 0; index < std::ssize(owners); ++index) {
    OwnedBlock& owned = owners[index];
    owned.device = clients->members[index].name;
    owned.request = with_client_named(holder.request, owned.device, index);
    owned.request.client = index;
    owned.request.partition = clients->partition;
  }
  return owners;
}

void read_unowned(Experiment& experiment, Setting& block, const std::filesystem::path& folder,
                  const ReadOptions& options) {
  read_path(block.get("root", "."), folder);
  const auto locate = [&](const std::string& name) {
    options.before_each_file();
    return name;
  };
  const DataBlock data = read_data_block(block, {locate, experiment.warnings}, experiment.seed);
  for (const Source source : kSources) {
    experiment.data(source) = data[source];
    check_has_samples(data[source]);
  }
}

/// Finds the rows of one source that all parties have, in the first party's order.
void match_rows(Experiment& experiment, const std::vector<Setting*>& blocks,
                const std::vector<Description>& descriptions, Source source) {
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
                                          own - matched, own, name_of(source), owned.device);
    if (!drops || matched == 0)
      throw Error(Code::data, found)
          .at(owned.where)
          .hint("all blocks need the same sources; 'unmatched: drop' leaves such rows out");
    experiment.warnings.push_back({owned.where, found + ", and are left out"});
  }
}

}  // namespace

Describe with_client_named(Describe request, const std::string& client, int index) {
  const std::map<std::string, std::string> words = {{"{client}", client}, {"{index}", std::to_string(index)}};
  for (auto& entry : request.block) {
    for (const auto& [word, value] : words) {
      std::string& text = entry.second;
      // The search goes on after the value, which may itself hold the word.
      for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + value.size()))
        text.replace(at, word.size(), value);
    }
  }
  return request;
}

std::vector<Setting*> data_blocks(Experiment& experiment) {
  Setting& data = experiment.document.at("data");
  if (!data.is_list()) return {&data};
  std::vector<Setting*> blocks;
  for (Setting& block : data.items()) blocks.push_back(&block);
  if (blocks.empty()) throw data.fault(Code::value, "'data' has no block");
  return blocks;
}

void add_owned_fields(const OwnedBlock& owned, const Description& description, Source source, Dataset& data) {
  data.skipped += description.sources.at(source).skipped;
  const auto id = owned.request.block.find("id");
  for (FieldDescription field : description.sources.at(source).fields) {
    if (id != owned.request.block.end() && id->second == field.name) continue;
    if (const Field* twin = data.find(field.name))
      throw error(Code::data, "devices '{}' and '{}' both have a field '{}'", twin->owner, owned.holder,
                  field.name)
          .at(owned.where)
          .hint("give each party's fields their own names");
    if (!owned.rows.at(source).empty()) field.type.shape[0] = std::ssize(owned.rows.at(source));
    data.fields.push_back({.name = field.name,
                           .values = Tensor(field.type, nullptr),
                           .pictures = field.pictures,
                           .file = fmt::format("(on {})", owned.holder),
                           .where = owned.where,
                           .owner = owned.holder});
  }
}

Description describe_owner(Experiment& experiment, OwnedBlock& owned, const ReadOptions& options) {
  ReadBlock read;
  return describe(experiment, owned, options, read);
}

std::vector<OwnedBlock> list_owners(Experiment& experiment, const std::filesystem::path& folder) {
  std::vector<OwnedBlock> owners;
  for (Setting* block : data_blocks(experiment))
    std::ranges::move(owners_of(experiment, *block, folder), std::back_inserter(owners));
  return owners;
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
    const std::vector<OwnedBlock> owners = owners_of(experiment, *block, folder);
    if (owners.empty()) {
      read_unowned(experiment, *block, folder, options);
    } else if (experiment.clients) {
      descriptions.push_back(read_clients_data(experiment, *block, owners, options));
    } else {
      ReadBlock read;
      descriptions.push_back(read_owner(experiment, *block, owners[0], options, read));
    }
  }
  for (const Source source : kSources) {
    if (blocks.size() > 1) match_rows(experiment, blocks, descriptions, source);
    std::vector<Field>& fields = experiment.data(source).fields;
    for (size_t party = 0; party < descriptions.size(); ++party) {
      const size_t known = fields.size();
      add_owned_fields(experiment.owned[party], descriptions[party], source, experiment.data(source));
      for (Field& field : std::span(fields).subspan(known))
        field.encoding = stated_encoding(*blocks[party], field.name);
    }
  }
  if (experiment.objective.data.fields.empty())
    throw blocks[0]->fault(Code::data, "the data has no field but its ids");
  read_data_transforms(experiment);
}

}  // namespace baton
