#include "baton/orchestrator/experiment/owners.h"

#include <fmt/ranges.h>
#include <algorithm>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/engine/data/tables/table_keys.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

struct ReadBlock {
  std::optional<ReadData> data;
  std::set<std::filesystem::path> folders;
  /// What becomes Device::checked_pictures.
  std::shared_ptr<const std::string> checked_pictures;
};

/// A worker may get any client. One folder around all their files spares it a search through a thousand.
void widen_to(std::set<std::filesystem::path>& one, const std::set<std::filesystem::path>& folders) {
  for (const std::filesystem::path& folder : folders) {
    std::filesystem::path common;
    const std::filesystem::path& known = one.empty() ? folder : *one.begin();
    for (auto part = known.begin(); part != std::ranges::mismatch(known, folder).in1; ++part) common /= *part;
    one = {common};
  }
}

void let_host_read(Experiment& experiment, const std::string& owner, const ReadBlock& read) {
  for (Device& device : experiment.devices) {
    if (device.name == owner) {
      device.data_folders = read.folders;
    } else if (experiment.clients && experiment.clients->has_workers &&
               device.group == experiment.clients->group) {
      widen_to(device.data_folders, read.folders);
    } else {
      continue;
    }
    device.checked_pictures = read.checked_pictures;
  }
}

/// A local owner's files are on this machine, so they are described here and then let go. `read` carries them
/// from one client to the next, in case it has the same.
Description describe_here(Experiment& experiment, const OwnedBlock& owned, const ReadOptions& options,
                          ReadBlock& read) {
  const Describe& request = owned.request;
  if (!read.data || !read.data->serves(request)) {
    read = {};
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
    read.data.emplace(request, read_request(request, {.locate = locate,
                                                      .warnings = experiment.warnings,
                                                      .checked_pictures = &checked}));
    if (!checked.empty()) read.checked_pictures = std::make_shared<const std::string>(checked.text());
  }
  let_host_read(experiment, owned.device, read);
  return describe_block(read.data->share(request), request);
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

/// What an owner on another machine has answered. Null if this command starts no agent.
const Description* answer_of(const Device& device, const ReadOptions& options) {
  const auto found = options.descriptions.find(device.name);
  return found == options.descriptions.end() ? nullptr : &found->second;
}

Error in_owner(const Error& failure, const OwnedBlock& owned) {
  return failure.within(fmt::format("device '{}'", owned.device)).at(owned.where);
}

/// Beside parties on other machines, a local one's ids have been blinded with theirs.
void take_matched_ids(const Description& matched, Description& description) {
  for (const Source source : kSources) {
    SourceDescription& own = description.sources.at(source);
    if (own.ids.size() != matched.sources.at(source).ids.size())
      throw error(Code::data, "its data files have changed since their rows were matched");
    own.ids = matched.sources.at(source).ids;
    own.loose_ids = matched.sources.at(source).loose_ids;
  }
}

/// `block` is null if it has no `shapes` that could stand in for an answer.
Description describe(Experiment& experiment, OwnedBlock& owned, Setting* block, const ReadOptions& options,
                     ReadBlock& read) {
  const Device& device = experiment.host_of(owned.device);
  const Description* answer = answer_of(device, options);
  if (!device.is_local() && answer == nullptr && block == nullptr) {
    throw error(Code::unsupported,
                "this command starts no agent, so it cannot ask the device '{}' about its data", device.name)
        .at(owned.where)
        .hint(fmt::format(
            "state what it has in the data block, as in shapes: {{train: {{input: [1000, 20], label: "
            "[1000]}}, test: 200}}. Or try files of the same shapes here, with --set devices.{}.launch=local",
            device.group.empty() ? device.name : device.group));
  }
  try {
    Description description;
    if (device.is_local()) {
      description = describe_here(experiment, owned, options, read);
      if (answer != nullptr) take_matched_ids(*answer, description);
    } else {
      description = answer == nullptr ? stated_description(*block) : *answer;
    }
    owned.checksum = checksum_of(description);
    owned.coding = coding_of(description);
    const Names fields = names_of(description.sources[kTraining].fields);
    owned.kept_fields = {fields.begin(), fields.end()};
    for (const FieldDescription& field : description.sources[kTraining].fields) {
      if (field.has_probabilities) owned.fields_of_probabilities.insert(field.name);
    }
    for (const Source source : kSources) owned.lengths.at(source) = description.sources.at(source).lengths;
    for (const SourceDescription& source : description.sources) {
      owned.told.ids += std::ssize(source.ids);
    }
    return description;
  } catch (const Error& failure) {
    throw in_owner(failure, owned);
  }
}

/// Clients must agree. A single owner tells its statistics only if asked to.
bool needs_survey(const Experiment& experiment, Setting& block, const Preparation& agreed) {
  const auto is_open = [&](const std::string& field) { return !agreed.contains(field); };
  if (experiment.agreement.is_stored || std::ranges::none_of(learned_fields(block), is_open)) return false;
  Setting& source = block.at("train");
  return experiment.clients ||
         (source.find("csv") != nullptr && read_standardizing(source) == Standardizing::pooled);
}

/// Replaces the owners' requests for a survey by those for their descriptions.
void settle_preparation(Experiment& experiment, std::vector<OwnedBlock>& owners, const ReadOptions& options) {
  const auto locate = [&](const std::string& name) {
    options.before_each_file();
    return name;
  };
  std::map<std::string, Describe> requests;
  Descriptions surveys;
  const OwnedBlock* last = nullptr;
  for (OwnedBlock& owned : owners) {
    if (!owned.is_described) continue;
    const Device& device = experiment.host_of(owned.device);
    const Description* answer = answer_of(device, options);
    // Stated shapes tell nothing to pool.
    if (!device.is_local() && answer == nullptr) return;
    requests[owned.device] = owned.request;
    if (!device.is_local()) {
      surveys[owned.device] = *answer;
    } else if (last != nullptr && last->request.block == owned.request.block) {
      surveys[owned.device] = surveys.at(last->device);
    } else {
      try {
        surveys[owned.device] = describe_survey(survey_request(owned.request, {locate, experiment.warnings}));
      } catch (const Error& failure) {
        throw in_owner(failure, owned);
      }
    }
    owned.told.survey_bytes = std::ssize(surveys.at(owned.device).sources[kTraining].survey);
    last = &owned;
  }
  try {
    requests = after_surveys(requests, surveys);
  } catch (const Error& failure) {
    throw failure.at(owners[0].where);
  }
  for (OwnedBlock& owned : owners) {
    // A site that comes later takes what the first ones have agreed on.
    owned.request.preparation = requests.begin()->second.preparation;
    owned.request.surveys = false;
  }
  experiment.agreement.fields.merge(parse_preparation(owners[0].request.preparation));
}

/// Adds a client's samples to those of the clients before it.
void add_client(Experiment& experiment, Client& client, const Description& own, Description& all) {
  const Client& first = *std::ranges::find_if(experiment.clients->members, &Client::is_described);
  const SourceLocation& where = experiment.owned[0].where;
  for (const Source source : kSources) {
    SourceDescription& sum = all.sources.at(source);
    const SourceDescription& more = own.sources.at(source);
    for (size_t field = 0; field < std::min(more.fields.size(), sum.fields.size()); ++field) {
      if (more.fields[field].vocabulary == sum.fields[field].vocabulary) continue;
      throw error(Code::data, "devices '{}' and '{}' have other classes, columns or categories in '{}'",
                  first.name, client.name, more.fields[field].name)
          .at(where)
          .hint(
              "list them for all, as the block's 'classes' and a table's 'columns' and 'categories: {COLUMN: "
              "[...]}'");
    }
    if (describe_samples(more) != describe_samples(sum)) {
      const bool differ_in_depth = !more.fields.empty() && !sum.fields.empty() && more.fields[0].pictures &&
                                   more.fields[0].type.dtype != sum.fields[0].type.dtype;
      throw error(Code::data, "the samples of device '{}' are {}, but those of '{}' are {}", client.name,
                  describe_samples(more), first.name, describe_samples(sum))
          .at(where)
          .hint(differ_in_depth ? "only one has pictures of 16 bits; add 'picture_bits: 16' to the data block"
                                : "");
    }
    if (!sum.fields.empty()) client.samples.at(source) = more.fields[0].type.shape[0];
    // The sums start as a copy of the first client's figures.
    if (&client == &first) continue;
    sum.skipped += more.skipped;
    for (FieldDescription& field : sum.fields) field.type.shape[0] += client.samples.at(source);
  }
}

/// Clients that have not answered, where others have, are still to come.
void mark_late_sites(Experiment& experiment, std::vector<OwnedBlock>& owners, const ReadOptions& options) {
  const auto has_answered = [&](const OwnedBlock& owned) {
    return options.descriptions.contains(owned.device);
  };
  if (experiment.host_of(owners[0].device).is_local() || std::ranges::none_of(owners, has_answered)) return;
  for (size_t index = 0; index < owners.size(); ++index)
    experiment.clients->members[index].is_described = owners[index].is_described =
        has_answered(owners[index]);
}

void warn_of_same_data(Experiment& experiment, const ReadOptions& options) {
  Clients& clients = *experiment.clients;
  const Device& first = experiment.device(clients.seats[0]);
  const bool are_read = first.is_local() || answer_of(first, options) != nullptr;
  if (!are_read || clients.partition.clients > 1) return;
  std::map<uint64_t, size_t> firsts;
  for (size_t index = 0; index < experiment.owned.size() && !clients.share_samples; ++index) {
    const OwnedBlock& owned = experiment.owned[index];
    const size_t twin = owned.is_described ? firsts.try_emplace(owned.checksum, index).first->second : index;
    if (twin == index) continue;
    clients.share_samples = true;
    experiment.warnings.push_back(
        {owned.where, fmt::format("'{}' and '{}' have the same data; put {{client}} in a path, "
                                  "or deal one data set out with clients.partition",
                                  clients.members[twin].name, clients.members[index].name)});
  }
}

/// Someone may have approved a run by what `baton check` said of the stated shapes.
void compare_with_stated_shapes(Experiment& experiment, Setting& block, const OwnedBlock& owned,
                                const Description& found) {
  SourceDescription stated = stated_description(block).sources[kTraining];
  SourceDescription real = found.sources[kTraining];
  for (SourceDescription* source : {&stated, &real}) {
    if (const Setting* id = block.find("id"))
      std::erase_if(source->fields, [&](const FieldDescription& field) { return field.name == id->text(); });
    std::ranges::sort(source->fields, {}, &FieldDescription::name);
    // Whether a table's label is words or numbers is no matter of shape.
    for (FieldDescription& field : source->fields) {
      if (field.name == kLabelField && block.at("train").find("csv") != nullptr)
        field.type.dtype = DType::i64;
    }
  }
  if (describe_samples(stated) != describe_samples(real))
    experiment.warnings.push_back(
        {block.at("shapes").where(),
         fmt::format("'shapes' states {}, but the samples of '{}' are {}", describe_samples(stated),
                     owned.device, describe_samples(real))});
}

}  // namespace

// An owner may tell no statistics, so for a table any change of its values counts.
uint64_t coding_of(const Description& description) {
  Checksum sum;
  for (const FieldDescription& field : description.sources[kTraining].fields) {
    const bool is_fitted = field.type.dtype == DType::f32 && field.name != kBoxesField &&
                           field.vocabulary != Encoding{}.vocabulary();
    sum.add(fmt::format("{} {};", field.vocabulary, is_fitted ? field.checksum : 0));
  }
  return sum.value();
}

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

Preparation agreed_for(const Experiment& experiment, Setting& block) {
  const Names own = fields_of_block(block);
  Preparation agreed = experiment.agreement.fields;
  std::erase_if(agreed, [&](const auto& entry) {
    return std::ranges::none_of(own,
                                [&](const std::string& field) { return is_form_of(entry.first, field); });
  });
  if (experiment.agreement.is_of_first_release && reads_picture_files(block))
    agreed.try_emplace(kInputField, Encoding{Encoding::Kind::picture_files});
  if (const Setting* id = block.find("id"); experiment.agreement.is_of_first_release && id != nullptr)
    agreed.try_emplace(id->text(), Encoding{Encoding::Kind::text});
  return agreed;
}

std::vector<OwnedBlock> owners_of(Experiment& experiment, Setting& block,
                                  const std::filesystem::path& folder) {
  const bool is_vertical = data_blocks(experiment).size() > 1;
  const bool is_owned = is_vertical || block.find("device") != nullptr;
  Names keys = reading_keys();
  keys.insert(keys.end(), {"device", "tokenizer"});
  if (is_owned) keys.insert(keys.end(), {"send", "shapes"});
  if (is_owned && !is_vertical && !experiment.clients) keys.emplace_back("final_model");
  if (is_vertical) keys.insert(keys.end(), {"id", "unmatched"});
  block.allow(keys);
  if (!is_owned) return {};

  if (is_vertical) block.get("id", "id");
  const Setting& name = block.at("device");
  check_holder_name(experiment, name);
  const std::optional<Clients>& clients = experiment.clients;
  // Paths on another machine mean nothing here, and stay as they are written.
  if (experiment.host_of(clients ? clients->members[0].name : name.text()).is_local())
    read_path(block.get("root", "."), folder);
  block.at("train");  // Throws if the key is missing.
  OwnedBlock holder{.device = name.text(),
                    .request = make_request(block, experiment.seed),
                    .where = name.where(),
                    .holder = name.text()};
  const Preparation agreed = agreed_for(experiment, block);
  holder.request.preparation = to_json_text(agreed);
  holder.request.surveys = needs_survey(experiment, block, agreed);
  if (!clients && !is_vertical) {
    // Whoever trains in a tab has no other way to the model.
    const Setting* asked = block.find("final_model");
    holder.gets_final_model =
        asked == nullptr ? experiment.device(name.text()).is_browser() : asked->boolean();
  }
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

void release_sent_fields(Setting& block, OwnedBlock& owned) {
  for (const std::string& sent : listed(block, "send"))
    std::erase_if(owned.kept_fields, [&](const std::string& field) { return is_form_of(field, sent); });
}

Description read_owners(Experiment& experiment, Setting& block, std::vector<OwnedBlock> owners,
                        const ReadOptions& options) {
  if (std::ranges::count(experiment.owned, owners[0].device, &OwnedBlock::device) > 0)
    throw block.at("device").fault(Code::value, "'{}' owns two blocks; put its fields in one",
                                   owners[0].device);
  if (experiment.clients) mark_late_sites(experiment, owners, options);
  if (owners[0].request.surveys) settle_preparation(experiment, owners, options);
  Setting* with_shapes = block.find("shapes") == nullptr ? nullptr : &block;
  Description all;
  ReadBlock read;
  for (size_t index = 0; index < owners.size(); ++index) {
    OwnedBlock& owned = experiment.owned.emplace_back(std::move(owners[index]));
    if (!owned.is_described) continue;
    const Description own = describe(experiment, owned, with_shapes, options, read);
    Setting& sent = block.get("send", Setting::list());
    // choice() throws unless the owner has the field.
    for (const Setting& field : sent.is_scalar() ? std::list{sent} : sent.items())
      field.choice(names_of(own.sources[kTraining].fields));
    release_sent_fields(block, owned);
    const bool is_first = all.sources[kTraining].fields.empty();
    if (is_first) all = own;
    if (is_first && with_shapes != nullptr) compare_with_stated_shapes(experiment, block, owned, own);
    if (experiment.clients) add_client(experiment, experiment.clients->members[index], own, all);
  }
  if (!experiment.clients) return all;
  const OwnedBlock& described = *std::ranges::find_if(experiment.owned, &OwnedBlock::is_described);
  for (OwnedBlock& owned : experiment.owned) {
    if (!owned.is_described) owned.kept_fields = described.kept_fields;
  }
  warn_of_same_data(experiment, options);
  return all;
}

Description describe_owner(Experiment& experiment, OwnedBlock& owned, const ReadOptions& options) {
  ReadBlock read;
  return describe(experiment, owned, nullptr, options, read);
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

}  // namespace baton
