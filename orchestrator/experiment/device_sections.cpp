// The `devices` and `links` sections.
#include <algorithm>

#include "baton/engine/runtime/backend.h"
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

Device::Remote read_remote(Setting& setting, const Device& device) {
  const bool is_ssh = device.launch == Device::Launch::ssh;
  if (const Setting* host = setting.find("host"); host != nullptr && device.launch == Device::Launch::slurm)
    throw host->fault(Code::key, "'host' is for 'launch: ssh'")
        .hint("for Slurm, write options: [--nodelist=NAME]");
  // So that --set can make such a device local, these keys are passed over for the other launches.
  if (device.is_local() || device.joins()) return {};
  const auto words = [&](const char* key) {
    Names all;
    if (Setting* list = setting.find(key)) {
      for (const Setting& word : list->items()) all.push_back(word.text());
    }
    return all;
  };
  const Setting* agent = setting.find("agent");
  return {.host = is_ssh && !setting.at("host").is_list() ? setting.at("host").text() : "",
          .agent = agent == nullptr ? "" : agent->text(),
          .options = words("options"),
          .flags = words("flags")};
}

/// With a list of hosts, each device of a group has its own.
void deal_host(Setting& setting, int64_t index, int64_t count, Device& device) {
  if (device.launch != Device::Launch::ssh || !setting.at("host").is_list()) return;
  const std::list<Setting>& hosts = setting.at("host").items();
  if (std::ssize(hosts) != count)
    throw setting.at("host")
        .fault(Code::value, "there are {} hosts for {} device(s)", hosts.size(), count)
        .hint("set 'count' to their number");
  device.remote.host = std::next(hosts.begin(), index)->text();
}

Device read_device(Setting& setting) {
  check_new_name(setting.key(), setting.key_where());
  setting.allow({"launch", "threads", "memory", "backend", "gpu", "count", "names", "optional", "emulate",
                 "host", "agent", "options", "flags"});
  Device device{.name = setting.key(), .where = setting.key_where()};
  const Names launches = {"local", "join", "ssh", "slurm", "browser"};
  device.launch = static_cast<Device::Launch>(
      std::ranges::find(launches, setting.get("launch", "local").choice(launches)) - launches.begin());
  device.remote = read_remote(setting, device);
  if (const Setting* threads = setting.find("threads"))
    device.threads = static_cast<int>(threads->integer(kUpTo1024));
  if (const Setting* memory = setting.find("memory")) device.memory_bytes = memory->bytes();
  device.backend =
      current_backend_name(setting.get("backend", "auto")
                               .choice({"auto", "cpu", "eigen", "onednn", "cuda", "cuda-tf32", "cuda-bf16"}));
  if (device.is_browser() && device.backend != "auto" && device.backend != "cpu")
    throw setting.at("backend").fault(Code::value, "a browser has only the back end 'cpu'");
  if (const Setting* gpu = setting.find("gpu")) {
    if (device.joins())
      throw gpu->fault(Code::key, "an agent that joins by hand chooses its own GPU")
          .hint("start it with --gpu INDEX");
    device.remote.flags.insert(device.remote.flags.end(),
                               {"--gpu", std::to_string(gpu->integer({.low = 0, .high = 1023}))});
  }
  device.optional = setting.get("optional", false).boolean();
  if (Setting* emulate = setting.find("emulate")) device.emulation = read_emulation(*emulate);
  return device;
}

/// The names of a group's devices, from its `count` or its `names`. Empty for a single device.
Names read_members(Setting& setting) {
  Names members;
  const Setting* count = setting.find("count");
  if (Setting* names = setting.find("names")) {
    if (count != nullptr) throw count->fault(Code::key, "a group has either a 'count' or 'names'");
    if (names->items().empty() || names->items().size() > 1024)
      throw names->fault(Code::value, "'names' must list from 1 to 1024 devices");
    for (const Setting& name : names->items()) {
      check_new_name(members.emplace_back(name.text()), name.where());
      if (name.text() == setting.key())
        throw name.fault(Code::value, "'{}' names the group, so it cannot name one of its devices",
                         name.text());
    }
  }
  while (count != nullptr && std::ssize(members) < count->integer(kUpTo1024))
    members.push_back(fmt::format("{}-{}", setting.key(), members.size()));
  return members;
}

}  // namespace

// A device's name also names a folder, and is a part of --set paths and of DEVICE=FILE.
void check_new_name(const std::string& name, const SourceLocation& where) {
  constexpr size_t kLongest = 64;
  if (!name.empty() && name.size() <= kLongest && name.find_first_of("-( ") != 0 &&
      name.find_first_of("/.=") == std::string::npos &&
      std::ranges::none_of(name, [](unsigned char c) { return std::iscntrl(c) != 0; }))
    return;
  throw error(Code::value, "'{}' cannot name a device", name)
      .at(where)
      .hint(
          fmt::format("use up to {} characters without '/', '.' or '=', and start with a letter", kLongest));
}

void check_device_name(const Experiment& experiment, const Setting& name) {
  if (std::ranges::count(experiment.devices, name.text(), &Device::name) > 0) return;
  const auto member = std::ranges::find(experiment.devices, name.text(), &Device::group);
  if (!name.text().empty() && member != experiment.devices.end())
    throw name.fault(Code::placement, "'{}' is a group, not a device", name.text())
        .hint(fmt::format("name one of it, such as '{}'. With a 'clients' section, the data and the "
                          "placement can name the group",
                          member->name));
  throw name.fault(Code::placement, "unknown device '{}'", name.text())
      .hint(suggest(name.text(), names_of(experiment.devices)));
}

void read_links(Experiment& experiment) {
  Setting* links = experiment.document.find("links");
  if (links == nullptr) return;
  links->allow({"activations", "gradients", "send_changes"});
  const auto read = [&](const std::string& key) {
    return read_packing(links->get(key, "fp32"), {"fp32", "fp16", "bf16", "int8", "int4", "top_k"}, 0.1);
  };
  experiment.codecs = {read("activations"), read("gradients")};
  const Setting* changes = links->find("send_changes");
  experiment.codecs.sends_changes = changes != nullptr && changes->boolean();
  const Packing::Kind kind = experiment.codecs.activations.kind;
  if (experiment.codecs.sends_changes && kind != Packing::Kind::int4 && kind != Packing::Kind::int8)
    throw changes->fault(Code::value,
                         "changes are sent as int4 or int8, so 'activations' must be one of those");
}

void check_sent_changes(Experiment& experiment) {
  const auto is_async = [](const Phase& phase) { return phase.training.is_async; };
  if (!experiment.codecs.sends_changes ||
      (!experiment.clients && std::ranges::none_of(experiment.phases, is_async)))
    return;
  throw experiment.document.at("links")
      .at("send_changes")
      .fault(Code::unsupported,
             "both ends of a link must see the same samples in the same order, which {} cannot promise",
             experiment.clients ? "a run with clients" : "the asynchronous pipeline");
}

void read_devices(Experiment& experiment) {
  Setting& devices = experiment.document.get("devices", Setting::map());
  if (devices.entries().empty()) devices.set("local", Setting::map());
  for (Setting& setting : devices.entries()) {
    Device device = read_device(setting);
    const Names members = read_members(setting);
    const int64_t count = std::max<int64_t>(std::ssize(members), 1);
    for (int64_t index = 0; index < count; ++index) {
      deal_host(setting, index, count, device);
      if (!members.empty()) {
        device.group = setting.key();
        device.name = members[index];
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
  if (experiment.is_in_group(name.text()))
    throw name.fault(Code::placement, "'{}' is a client, and all clients are alike; name its group, '{}'",
                     name.text(), experiment.device(name.text()).group);
  check_device_name(experiment, name);
  return false;
}

}  // namespace baton
