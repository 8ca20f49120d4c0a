// The `placement` section.
#include <algorithm>
#include "baton/orchestrator/experiment/replicated_stages.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

int read_end(const Model& model, const Setting& until) {
  if (const auto layer = model.locate(until.text())) return layer->end;
  throw until.fault(Code::placement, "there is no layer, node or tensor '{}' to cut after", until.text())
      .hint(suggest(until.text(), model.place_names()));
}

Names read_devices_of(const Experiment& experiment, Setting& entry) {
  Setting* several = entry.find("devices");
  if (several == nullptr) return {entry.at("device").text()};
  Names names = read_replicas(experiment, *several);
  // Baton's own outputs have both.
  if (const Setting* first = entry.find("device"); first != nullptr && first->text() != names[0])
    throw first->fault(Code::placement, "beside 'devices', this can only name the first of them");
  if (const Setting& keeps = entry.get("keep_weights", false); keeps.boolean() && names.size() > 1)
    throw keeps.fault(Code::placement, "a replicated stage cannot keep its weights on one device");
  return names;
}

Placement read_stages(const Experiment& experiment, const Part& part, const std::vector<Setting*>& entries) {
  const Model& model = part.model;
  const auto last = static_cast<int>(model.operations.size());
  Placement stages;
  int begin = 0;
  for (Setting* entry : entries) {
    const Setting* until = entry->find("until");
    const int end = until == nullptr ? last : read_end(model, *until);
    if (end <= begin) {
      throw entry
          ->fault(Code::placement, "this stage is empty: the one before it already ends with {}",
                  model.operations[begin - 1].label)
          .hint("a model's stages follow the order of its layers, and each but the last needs an 'until'");
    }
    if (entry == entries.back() && end != last)
      throw entry->fault(Code::placement, "the placement ends before {}", model.operations[end].label)
          .hint("leave 'until' out of the last entry, or add another");
    const bool keeps = entry->get("keep_weights", false).boolean();
    stages.push_back({.end = part.begin + end,
                      .pinned = entry->get("pinned", false).boolean() || keeps,
                      .keeps_weights = keeps});
    stages.back().set_devices(read_devices_of(experiment, *entry));
    begin = end;
  }
  return stages;
}

using Entries = std::map<std::string, std::vector<Setting*>>;

Entries entries_by_model(Experiment& experiment, Setting& placement) {
  const std::vector<Part>& parts = experiment.objective.parts;
  Names declared;
  for (const Part& part : parts) {
    if (part.control_of.empty()) declared.push_back(part.name);
  }
  Entries entries;
  for (Setting& entry : placement.items()) {
    entry.allow({"device", "devices", "model", "until", "pinned", "keep_weights"});
    const bool on_clients =
        entry.find("devices") == nullptr && check_holder_name(experiment, entry.at("device"));
    if (const Setting& keeps = entry.get("keep_weights", false);
        keeps.boolean() && experiment.clients && (on_clients || experiment.clients->average_all())) {
      throw keeps.fault(
          Code::placement, "the stage on '{}' cannot keep its weights: this scheme {}",
          read_devices_of(experiment, entry).at(0),
          experiment.clients->scheme == Clients::Scheme::relay ? "passes them on" : "averages them");
    }
    const bool implies_model = declared.size() == 1 && entry.find("model") == nullptr;
    const std::string model = implies_model ? declared[0] : entry.at("model").choice(names_of(parts));
    entries[model].push_back(&entry);
  }
  return entries;
}

void read_written(Experiment& experiment, Setting& placement) {
  Entries entries = entries_by_model(experiment, placement);
  for (const Part& part : experiment.objective.parts) {
    // Without entries of its own, an average or a control is cut and placed as its model is.
    const std::string& original = part.average_of.empty() ? part.control_of : part.average_of;
    const std::string& name = entries.contains(part.name) ? part.name : original;
    if (!entries.contains(name))
      throw placement.fault(Code::placement, "the placement has no stage for the model '{}'", part.name);
    Placement stages = read_stages(experiment, part, entries[name]);
    // FedAvg ignores the written cuts, so that changing only `scheme` turns a split into FedAvg.
    if (experiment.clients && experiment.clients->scheme == Clients::Scheme::fedavg && part.changes())
      stages = {{experiment.clients->group, part.end()}};
    std::ranges::copy(stages, std::back_inserter(experiment.placement));
  }
}

/// The planner decides, except where the scheme has no cut, or the cut would change the result.
void place_by_default(Experiment& experiment) {
  const std::optional<Clients>& clients = experiment.clients;
  if (!clients) return;
  const bool splits =
      clients->scheme != Clients::Scheme::fedavg && clients->scheme != Clients::Scheme::data_parallel;
  if (!splits || experiment.devices.size() == clients->seats.size()) {
    experiment.placement = {{clients->group, static_cast<int>(experiment.objective.model.operations.size())}};
  } else if (clients->scheme == Clients::Scheme::splitfed_v2) {
    throw experiment.document.at("clients")
        .at("scheme")
        .fault(Code::placement,
               "in this scheme the cut changes the result, so the experiment must say where it is")
        .hint(fmt::format("write a placement, such as [{{device: {}, until: LAYER}}, {{device: SERVER}}]",
                          clients->group));
  }
}

/// A stage that adds noise cannot move, because the noise comes from its device's own secret.
void pin_noise(Experiment& experiment) {
  const std::vector<Operation>& operations = experiment.objective.model.operations;
  for (int position = 0; position < std::ssize(operations); ++position) {
    if (operations[position].noise == 0) continue;
    PlacedStage& stage = *std::ranges::upper_bound(experiment.placement, position, {}, &PlacedStage::end);
    stage.pinned = true;
    if (!stage.others.empty())
      throw error(Code::placement, "{} draws from one device's secret, so its stage cannot be replicated",
                  operations[position].label)
          .at(operations[position].where);
    if (experiment.owned.empty() ||
        std::ranges::count(experiment.owned, stage.device, &OwnedBlock::holder) > 0)
      continue;
    throw error(Code::placement,
                "{} runs on '{}', which owns no data, so it would hide nothing from that device",
                operations[position].label, stage.device)
        .at(operations[position].where)
        .hint("cut after it");
  }
}

/// Where a stage keeps its weights, the model can be whole only with a lone owner who has that stage.
void withhold_partial_model(Experiment& experiment) {
  const Names receivers = experiment.model_receivers();
  const auto is_elsewhere = [&](const PlacedStage& stage) {
    return stage.keeps_weights && (experiment.clients || stage.device != receivers[0]);
  };
  if (receivers.empty() || std::ranges::none_of(experiment.placement, is_elsewhere)) return;
  Setting& section = experiment.clients ? experiment.document.at("clients") : *data_blocks(experiment)[0];
  if (const Setting* asked = section.find("final_model"))
    throw asked->fault(Code::placement, "the {} cannot get the final model, since a stage keeps its weights",
                       experiment.clients ? "clients" : "owner");
  if (experiment.clients) experiment.clients->get_final_model = false;
  experiment.owned[0].gets_final_model = false;
}

}  // namespace

Names PlacedStage::devices() const {
  Names all = {device};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

void PlacedStage::set_devices(const Names& all) {
  device = all.at(0);
  others.assign(all.begin() + 1, all.end());
}

bool PlacedStage::runs_on(const std::string& name) const {
  return device == name || std::ranges::count(others, name) > 0;
}

bool has_stage(const Placement& placement, const std::string& device) {
  return std::ranges::any_of(placement, [&](const PlacedStage& stage) { return stage.runs_on(device); });
}

void read_placement(Experiment& experiment) {
  if (const Setting* split = experiment.document.find("split"))
    experiment.splits_evenly = split->choice({"fastest", "even"}) == "even";
  Setting* written = experiment.document.find("placement");
  if (written == nullptr || written->items().empty()) {
    place_by_default(experiment);
  } else {
    read_written(experiment, *written);
    check_replicated_stages(experiment, *written);
  }
  if (experiment.placement.empty()) return;
  const auto pin = [&](const std::string& holder, const char* why) {
    if (std::ranges::count(experiment.placement, holder, &PlacedStage::device) == 0)
      throw experiment.document.at("placement")
          .fault(Code::placement, "'{}' {}, so it needs a stage", holder, why);
    for (PlacedStage& stage : experiment.placement) stage.pinned |= stage.device == holder;
  };
  for (const OwnedBlock& owned : experiment.owned) pin(owned.holder, "owns data");
  if (experiment.clients) {
    pin(experiment.clients->group, "is the group of clients");
    for (PlacedStage& stage : experiment.placement)
      stage.on_clients = stage.device == experiment.clients->group;
  }
  pin_noise(experiment);
  withhold_partial_model(experiment);
}

}  // namespace baton
