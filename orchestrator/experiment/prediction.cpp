#include "baton/orchestrator/experiment/prediction.h"

#include <algorithm>
#include "baton/engine/data/tables/table_keys.h"
#include "baton/engine/pretrained/decoder.h"
#include "baton/orchestrator/experiment/owners.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

/// The run's block of data that this device, or its group, owned. Null if there is none.
Setting* block_of(Experiment& experiment, const std::string& device) {
  for (Setting* block : data_blocks(experiment)) {
    const Setting* owner = block->find("device");
    if (owner != nullptr && (owner->text() == device || owner->text() == experiment.device(device).group))
      return block;
  }
  return nullptr;
}

/// The field that an --input fills: the one it names, or else the only one of the model's that can be meant.
std::string field_for(Experiment& experiment, const RemoteInput& input) {
  std::set<std::string> read;
  for (const auto& entry : experiment.objective.parts[0].input_fields) read.insert(entry.second);
  if (Setting* block = block_of(experiment, input.device);
      block != nullptr && input.field.empty() && read.size() > 1)
    std::erase_if(read, [&](const std::string& field) {
      Setting& source = block->at("train");
      Setting* arrays = source.find("arrays");
      return arrays == nullptr ? !is_form_of(field, source.get("field", kInputField).text())
                               : arrays->find(field) == nullptr;
    });
  Setting* own = block_of(experiment, input.device);
  const bool names_ids = own != nullptr && own->find("id") != nullptr && own->at("id").text() == input.field;
  if (read.contains(input.field) || names_ids) return input.field;
  if (input.field.empty() && read.size() == 1) return *read.begin();
  throw error(Code::usage, "--input for '{}' must name one of the fields {}", input.device,
              quoted_list({read.begin(), read.end()}))
      .hint(fmt::format("write --input {}.FIELD=FILE", input.device));
}

/// An owner prepares new files as it did its training data. Only a table needs all of that data for it.
Describe request_for(Experiment& experiment, const std::string& device, const Setting& files) {
  Setting* owned = block_of(experiment, device);
  const auto needs_nothing = [&](Setting& block) {
    Setting& source = block.at("train");
    return source.find("arrays") != nullptr && source.find("channels") == nullptr &&
           read_picture_steps(block).empty() && agreed_for(experiment, block).empty();
  };
  if (owned == nullptr || needs_nothing(*owned)) {
    Setting block = Setting::map(
        {{"train", Setting::map({{"arrays", files}})}, {"test", Setting::map({{"inputs", files}})}});
    if (owned != nullptr && owned->find("id") != nullptr) block.set("id", owned->at("id"));
    return make_request(block, 0);
  }
  Setting block = *owned;
  block.set("test", Setting::map({{"inputs", files}}));
  for (Setting* place : {&block, &block.at("train")}) {
    for (const char* key : {"labelled", "unlabelled"}) place->set(key, {});
  }
  if (block.at("train").find("csv") == nullptr) {
    block.at("train").set("limit", 1);
    block.set("validation", {});
  }
  const Device& own = experiment.device(device);
  const auto first = std::ranges::find(experiment.devices, own.group, &Device::group);
  Describe request = make_request(block, experiment.seed);
  request.preparation = to_json_text(agreed_for(experiment, *owned));
  return with_client_named(request, device, static_cast<int>(&own - &*first));
}

/// Reads the sections on devices, which TrainedRun::load_model() leaves out. Returns a block for each device
/// that has an input.
std::vector<OwnedBlock> read_input_owners(Experiment& experiment, const std::vector<RemoteInput>& inputs) {
  read_devices(experiment);
  read_links(experiment);
  read_recovery(experiment);
  std::map<std::string, Setting> arrays;
  for (const RemoteInput& input : inputs) {
    check_device_name(experiment, input.device);
    const bool is_local = experiment.device(input.device).is_local();
    Setting& files = arrays.try_emplace(input.device, Setting::map()).first->second;
    const std::string field = field_for(experiment, input);
    if (files.find(field) != nullptr)
      throw error(Code::usage, "--input gives '{}' of device '{}' twice", field, input.device);
    files.set(field, is_local ? std::filesystem::absolute(input.file).string() : input.file);
  }
  std::vector<OwnedBlock> owners;
  for (const auto& [device, files] : arrays)
    owners.push_back({.device = device, .request = request_for(experiment, device, files), .holder = device});
  for (OwnedBlock& owned : owners) {
    if (experiment.kept_answers) keep_spelled_ids(owned.request);
  }
  return owners;
}

/// The answers follow the first party's rows.
void match_new_rows(Experiment& experiment, const std::vector<Description>& descriptions) {
  Names without_ids;
  for (size_t party = 0; party < descriptions.size(); ++party) {
    if (descriptions[party].sources[kTest].ids.empty()) without_ids.push_back(experiment.owned[party].device);
  }
  if (!without_ids.empty()) {
    if (descriptions.size() > 1)
      experiment.warnings.push_back(
          {.message = fmt::format("the new samples of {} have no ids, so the devices' rows are matched by "
                                  "their order. A table needs its column of "
                                  "ids, and an array --input DEVICE.id=FILE",
                                  quoted_list(without_ids))});
    return;
  }
  match_rows(experiment, descriptions, kTest);
  if (experiment.kept_answers) return;
  for (const int64_t row : experiment.owned[0].rows[kTest])
    experiment.sample_ids.push_back(descriptions[0].sources[kTest].spelled_ids.at(row));
}

void add_owned_inputs(Experiment& experiment, const ReadOptions& options) {
  std::vector<Description> descriptions;
  for (OwnedBlock& owned : experiment.owned) {
    descriptions.push_back(describe_owner(experiment, owned, options));
    if (Setting* block = block_of(experiment, owned.device)) release_sent_fields(*block, owned);
  }
  if (!descriptions.empty()) match_new_rows(experiment, descriptions);
  for (size_t party = 0; party < descriptions.size(); ++party)
    add_owned_fields(experiment.owned[party], descriptions[party], kTest, experiment.test);
}

void check_inputs(Experiment& experiment) {
  for (const auto& entry : experiment.objective.parts[0].input_fields) {
    const auto given = std::ranges::find(experiment.test.fields, entry.second, &Field::name);
    if (given == experiment.test.fields.end())
      throw error(Code::usage, "the model also takes the field '{}'", entry.second)
          .hint("add an --input DEVICE=FILE for it");
    const Field& trained = *experiment.objective.data.find(entry.second);
    given->encoding.padding_id = trained.encoding.padding_id;
    given->pictures |= trained.pictures && given->values.dtype() == DType::u8;
    if (const Field& first = experiment.test.fields[0];
        given->values.shape()[0] != experiment.test.samples()) {
      throw error(Code::shape, "'{}' {} has {} samples, but '{}' {} has {}", given->name,
                  given->file.string(), given->values.shape()[0], first.name, first.file.string(),
                  experiment.test.samples());
    }
    if (given->batch_type(1).shape != trained.batch_type(1).shape) {
      throw error(Code::shape, "'{}' {} is {}, but must be {}", given->name, given->file.string(),
                  to_string(given->values.shape()),
                  to_string(trained.batch_type(experiment.test.samples()).shape));
    }
  }
}

/// Leaves the entries of this one model. One client stands for its group.
void narrow_placement(Experiment& experiment) {
  Setting& document = experiment.document;
  std::list<Setting>& entries = document.get("placement", Setting::list()).items();
  std::string model = experiment.objective.parts[0].name;
  const auto is_foreign = [&](Setting& entry) {
    return entry.find("model") != nullptr && entry.at("model").text() != model;
  };
  if (!entries.empty() && std::ranges::all_of(entries, is_foreign)) {
    // A control or an average without entries of its own is placed as its model is.
    Setting* own = document.at("models").find(model);
    model = (own == nullptr ? document.at("control") : own->at("average").at("of")).text();
  }
  entries.remove_if(is_foreign);
  Setting* clients = document.find("clients");
  if (clients != nullptr && clients->at("scheme").text() == "fedavg") entries.clear();
  if (entries.empty() && experiment.owned.size() == 1)
    entries.push_back(Setting::map({{"device", experiment.owned[0].device}}));
  for (Setting& entry : entries) {
    entry.set("model", {});
    // A prediction's batch is one micro-batch, so the first replica does it all.
    if (Setting* several = entry.find("devices")) {
      entry.set("device", several->is_scalar() ? several->text() : several->items().front().text());
      entry.set("devices", {});
    }
    const auto member = std::ranges::find(experiment.devices, entry.at("device").text(), &Device::group);
    if (member != experiment.devices.end())
      entry.set("device", experiment.owned.empty() ? member->name : experiment.owned[0].device);
  }
}

/// Makes the last phase one pass of the experiment's model, on the devices that have its stages.
void place_one_model(Experiment& experiment, int64_t batch_size) {
  Phase& phase = experiment.phases.back();
  phase.objective = experiment.objective;
  phase.students = {experiment.objective.parts[0].name};
  phase.training.batching.batch_size = batch_size;
  phase.training.micro_batches = 1;
  narrow_placement(experiment);
  read_placement(experiment);
  if (!experiment.placement.empty()) {
    std::erase_if(experiment.devices, [&](const Device& device) {
      return std::ranges::count(experiment.placement, device.name, &PlacedStage::device) == 0;
    });
  }
}

}  // namespace

Outline prediction_outline(Experiment experiment, const std::vector<RemoteInput>& inputs) {
  const std::vector<OwnedBlock> owners = read_input_owners(experiment, inputs);
  return outline_with(experiment, owners);
}

void prepare_prediction(Experiment& experiment, const Dataset& here, const std::vector<RemoteInput>& inputs,
                        int64_t batch_size, const ReadOptions& options) {
  experiment.owned = read_input_owners(experiment, inputs);
  experiment.test = here;
  experiment.warnings.clear();
  add_owned_inputs(experiment, options);
  check_inputs(experiment);
  Objective& objective = experiment.objective;
  objective.data = experiment.test;
  objective.model = join_parts(objective.parts);
  place_one_model(experiment, batch_size);
  if (!experiment.kept_answers) return;
  const std::string& keeper = experiment.kept_answers->first;
  if (experiment.placement.empty() || experiment.placement.back().device != keeper)
    throw error(Code::placement,
                "the answers cannot stay with '{}', since the run's placement does not give it the model's "
                "last layer",
                keeper)
        .hint("the device that computes them sees them; write them to a file here instead");
}

Objective generating_objective(Objective objective, const Completion& completion) {
  Part& part = objective.parts[0];
  keep_keys_and_values(part.model, completion.positions());
  part.input_fields[kPositionField] = kPositionField;
  objective.model = join_parts(objective.parts);
  return objective;
}

void prepare_generation(Experiment& experiment, const Completion& completion) {
  read_input_owners(experiment, {});
  // Only the CPU's arithmetic gives the same tokens everywhere, so a GPU has to be asked for by name.
  for (Device& device : experiment.devices) {
    if (!device.backend.starts_with("cuda")) device.backend = "cpu";
  }
  // The answer must not depend on where it is computed.
  experiment.codecs = {};
  experiment.warnings.clear();
  experiment.completion = completion;
  experiment.objective = generating_objective(experiment.objective, completion);
  Training& training = experiment.phases.back().training;
  training.is_async = training.updates_per_layer = false;
  place_one_model(experiment, 1);
}

}  // namespace baton
