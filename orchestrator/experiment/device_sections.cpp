// The `devices` and `placement` sections.
#include <algorithm>

#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

constexpr Range kUpTo1024{.low = 1, .high = 1024};

Device read_device(Setting& setting) {
  check_plain_name(setting, "device");
  setting.allow({"launch", "threads", "memory", "backend", "count", "optional"}, {"emulate"});
  Device device{.name = setting.key(), .where = setting.key_where()};
  device.local = setting.get("launch", "local").choice({"local", "join"}, {"ssh", "slurm"}) == "local";
  if (const Setting* threads = setting.find("threads"))
    device.threads = static_cast<int>(threads->integer(kUpTo1024));
  if (const Setting* memory = setting.find("memory")) device.memory_bytes = memory->bytes();
  device.backend = setting.get("backend", "auto").choice({"auto", "eigen", "onednn"}, {"cuda"});
  device.optional = setting.get("optional", false).boolean();
  return device;
}

int read_end(const Model& model, const Setting& until) {
  if (const auto layer = model.locate(until.text())) return layer->end;
  throw until.fault(Code::placement, "there is no layer, node or tensor '{}' to cut after", until.text())
      .hint(suggest(until.text(), model.place_names()));
}

Placement read_stages(const Part& part, const std::vector<Setting*>& entries) {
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
    stages.push_back({entry->at("device").text(), part.begin + end,
                      entry->get("pinned", false).boolean() || keeps, keeps});
    begin = end;
  }
  return stages;
}

}  // namespace

void check_device_name(const Experiment& experiment, const Setting& name) {
  if (std::ranges::count(experiment.devices, name.text(), &Device::name) > 0) return;
  throw name.fault(Code::placement, "unknown device '{}'", name.text())
      .hint(suggest(name.text(), names_of(experiment.devices)));
}

void read_devices(Experiment& experiment) {
  Setting& devices = experiment.document.get("devices", Setting::map());
  if (devices.entries().empty()) devices.set("local", Setting::map());
  for (Setting& setting : devices.entries()) {
    Device device = read_device(setting);
    const Setting* count = setting.find("count");
    for (int64_t index = 0; index < (count == nullptr ? 1 : count->integer(kUpTo1024)); ++index) {
      if (count != nullptr) device.name = fmt::format("{}-{}", setting.key(), index);
      if (std::ranges::count(experiment.devices, device.name, &Device::name) > 0) {
        throw error(Code::value, "there are two devices named '{}'", device.name).at(device.where);
      }
      experiment.devices.push_back(device);
    }
  }
}

void read_placement(Experiment& experiment) {
  Setting* placement = experiment.document.find("placement");
  if (placement == nullptr || placement->items().empty()) {
    if (experiment.owned.empty()) return;
    if (experiment.devices.size() > 1) {
      throw error(Code::placement, "with owned data, the experiment must say where the model is cut")
          .at(experiment.owned[0].where)
          .hint(fmt::format("write a placement, such as [{{device: {}, until: LAYER}}, {{device: SERVER}}]",
                            experiment.owned[0].device));
    }
    experiment.placement = {
        {experiment.owned[0].device, static_cast<int>(experiment.objective.model.operations.size()), true}};
    return;
  }
  const std::vector<Part>& parts = experiment.objective.parts;
  Names declared;
  for (const Part& part : parts) {
    if (part.control_of.empty()) declared.push_back(part.name);
  }
  std::map<std::string, std::vector<Setting*>> entries;
  for (Setting& entry : placement->items()) {
    entry.allow({"device", "model", "until", "pinned", "keep_weights"});
    check_device_name(experiment, entry.at("device"));
    entries[declared.size() == 1 && entry.find("model") == nullptr
                ? declared[0]
                : entry.at("model").choice(names_of(parts))]
        .push_back(&entry);
  }
  for (const Part& part : parts) {
    // Without entries of its own, an average or a control is cut and placed as its model is.
    const std::string& name = entries.contains(part.name)
                                  ? part.name
                                  : (part.average_of.empty() ? part.control_of : part.average_of);
    if (!entries.contains(name))
      throw placement->fault(Code::placement, "the placement has no stage for the model '{}'", part.name);
    std::ranges::copy(read_stages(part, entries[name]), std::back_inserter(experiment.placement));
  }
  for (const OwnedBlock& owned : experiment.owned) {
    if (std::ranges::count(experiment.placement, owned.device, &PlacedStage::device) == 0)
      throw placement->fault(Code::placement, "the device '{}' owns data, so it needs a stage", owned.device);
    for (PlacedStage& stage : experiment.placement) stage.pinned |= stage.device == owned.device;
  }
}

}  // namespace baton
