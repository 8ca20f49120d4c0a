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
  if (placement == nullptr) return;
  const Model& model = experiment.objective.model;
  const auto last = static_cast<int>(model.operations.size());
  for (Setting& entry : placement->items()) {
    entry.allow({"device", "model", "until", "pinned"}, {"keep_weights"});
    const Setting& device = entry.at("device");
    check_device_name(experiment, device);
    if (const Setting* name = entry.find("model")) name->choice({experiment.model_name});
    const Setting* until = entry.find("until");
    const int begin = experiment.placement.empty() ? 0 : experiment.placement.back().end;
    const int end = until == nullptr ? last : read_end(model, *until);
    if (end <= begin) {
      throw entry
          .fault(Code::placement, "this stage is empty: the one before it already ends with {}",
                 model.operations[begin - 1].label)
          .hint("stages follow the order of the layers, and each but the last needs an 'until'");
    }
    if (&entry == &placement->items().back() && end != last) {
      throw entry.fault(Code::placement, "the placement ends before {}", model.operations[end].label)
          .hint("leave 'until' out of the last entry, or add another");
    }
    experiment.placement.push_back({device.text(), end, entry.get("pinned", false).boolean()});
  }
}

}  // namespace baton
