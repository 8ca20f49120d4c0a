// The `devices` and `links` sections.
#include <algorithm>

#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

constexpr Range kUpTo1024{.low = 1, .high = 1024};

Emulation read_emulation(Setting& setting) {
  setting.allow({"slowdown", "bandwidth", "latency"});
  Emulation emulation{setting.get("slowdown", 1).number(kSlowdowns)};
  if (const Setting* bandwidth = setting.find("bandwidth")) emulation.bytes_per_s = bandwidth->bandwidth();
  if (const Setting* latency = setting.find("latency");
      latency != nullptr && latency->text() != "0" && latency->text() != "0ms")
    emulation.latency_ms = static_cast<double>(latency->duration_ms());
  return emulation;
}

/// It names a folder, and is a part of --set paths and of DEVICE=FILE.
void check_new_name(const Setting& entry) {
  constexpr size_t kLongest = 64;
  const std::string& name = entry.key();
  if (!name.empty() && name.size() <= kLongest && name.find_first_of("-( ") != 0 &&
      name.find_first_of("/.=") == std::string::npos &&
      std::ranges::none_of(name, [](unsigned char c) { return std::iscntrl(c) != 0; }))
    return;
  throw error(Code::value, "'{}' cannot name a device", name)
      .at(entry.key_where())
      .hint(
          fmt::format("use up to {} characters without '/', '.' or '=', and start with a letter", kLongest));
}

Device read_device(Setting& setting) {
  check_new_name(setting);
  setting.allow({"launch", "threads", "memory", "backend", "count", "optional", "emulate"});
  Device device{.name = setting.key(), .where = setting.key_where()};
  device.local = setting.get("launch", "local").choice({"local", "join"}, {"ssh", "slurm"}) == "local";
  if (const Setting* threads = setting.find("threads"))
    device.threads = static_cast<int>(threads->integer(kUpTo1024));
  if (const Setting* memory = setting.find("memory")) device.memory_bytes = memory->bytes();
  device.backend = setting.get("backend", "auto").choice({"auto", "eigen", "onednn"}, {"cuda"});
  device.optional = setting.get("optional", false).boolean();
  if (Setting* emulate = setting.find("emulate")) device.emulation = read_emulation(*emulate);
  return device;
}

}  // namespace

void check_device_name(const Experiment& experiment, const Setting& name) {
  if (std::ranges::count(experiment.devices, name.text(), &Device::name) > 0) return;
  if (!name.text().empty() && std::ranges::count(experiment.devices, name.text(), &Device::group) > 0)
    throw name.fault(Code::placement, "'{}' is a group, not a device", name.text())
        .hint(fmt::format("name one of it, such as '{}-0'. With a 'clients' section, the data and the "
                          "placement can name the group",
                          name.text()));
  throw name.fault(Code::placement, "unknown device '{}'", name.text())
      .hint(suggest(name.text(), names_of(experiment.devices)));
}

void read_links(Experiment& experiment) {
  Setting* links = experiment.document.find("links");
  if (links == nullptr) return;
  links->allow({"activations", "gradients"});
  const auto read = [&](const std::string& key) {
    return read_packing(links->get(key, "fp32"), {"fp32", "fp16", "bf16", "int8", "top_k"}, 0.1);
  };
  experiment.codecs = {read("activations"), read("gradients")};
}

void read_devices(Experiment& experiment) {
  Setting& devices = experiment.document.get("devices", Setting::map());
  if (devices.entries().empty()) devices.set("local", Setting::map());
  for (Setting& setting : devices.entries()) {
    Device device = read_device(setting);
    const Setting* count = setting.find("count");
    for (int64_t index = 0; index < (count == nullptr ? 1 : count->integer(kUpTo1024)); ++index) {
      if (count != nullptr) {
        device.group = setting.key();
        device.name = fmt::format("{}-{}", device.group, index);
      }
      if (std::ranges::count(experiment.devices, device.name, &Device::name) > 0) {
        throw error(Code::value, "there are two devices named '{}'", device.name).at(device.where);
      }
      experiment.devices.push_back(device);
    }
  }
}

bool check_holder_name(const Experiment& experiment, const Setting& name) {
  if (experiment.clients && name.text() == experiment.clients->group) return true;
  if (experiment.client(name.text()) != nullptr)
    throw name.fault(Code::placement, "'{}' is a client, and all clients are alike; name its group, '{}'",
                     name.text(), experiment.device(name.text()).group);
  check_device_name(experiment, name);
  return false;
}

}  // namespace baton
