#include "baton/orchestrator/experiment/replicated_stages.h"

#include <algorithm>

#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// Of the phase that has the most.
int64_t most_micro_batches(const Experiment& experiment) {
  int64_t most = 0;
  for (const Phase& phase : experiment.phases)
    most =
        std::max(most, std::min<int64_t>(phase.training.batching.batch_size, phase.training.micro_batches));
  return most;
}

bool has_async_phase(const Experiment& experiment) {
  return std::ranges::any_of(experiment.phases, [](const Phase& phase) { return phase.training.is_async; });
}

void check_with_clients(const Experiment& experiment, const Clients& clients, const Setting& devices,
                        const Names& names) {
  if (std::ranges::any_of(names, [&](const std::string& name) { return experiment.is_in_group(name); }))
    throw devices
        .fault(Code::placement, "each client runs its stages on its own samples, so clients are no replicas")
        .hint(fmt::format("write 'device: {}'", clients.group));
  if (names.size() == 1) return;
  if (clients.sums_securely())
    throw devices.fault(
        Code::placement,
        "with secure aggregation a server keeps state on its own disk, so it cannot be replicated");
  // One replica may have applied a dropped client's last step, and another not.
  if (clients.take_turns() && clients.needed() < clients.chosen())
    throw devices
        .fault(Code::placement,
               "where clients take turns on replicas, a round cannot go on without one of them")
        .hint(fmt::format("set clients.min_clients to {}, and such a round is repeated", clients.chosen()));
}

void check_replicas(const Experiment& experiment, const Setting& devices, const Names& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1)
      throw devices.fault(Code::placement, "'{}' is listed twice", name);
    if (std::ranges::count(experiment.owned, name, &OwnedBlock::holder) > 0)
      throw devices.fault(Code::placement, "'{}' owns data, so its stages cannot be replicated", name)
          .hint("give it a stage of its own, and replicate the next");
  }
  if (most_micro_batches(experiment) >= std::ssize(names)) return;
  throw devices
      .fault(Code::placement, "{} replicas need as many micro-batches, but a batch has {}", names.size(),
             most_micro_batches(experiment))
      .hint(fmt::format("set train.micro_batches to {}", names.size()));
}

}  // namespace

bool plans_replicas(const Experiment& experiment) {
  return !experiment.clients && !has_async_phase(experiment);
}

void check_replicated_stages(const Experiment& experiment, const Setting& placement) {
  if (!has_async_phase(experiment)) return;
  // A device's stages share their number of versions, and skip a step together.
  for (const PlacedStage& stage : experiment.placement) {
    if (stage.others.empty()) continue;
    for (const std::string& device : stage.devices()) {
      const auto runs_there = [&](const PlacedStage& other) { return other.runs_on(device); };
      if (std::ranges::count_if(experiment.placement, runs_there) > 1)
        throw placement.fault(Code::placement,
                              "in the asynchronous pipeline a replica can have no other stage, but '{}' has",
                              device);
    }
  }
}

Names read_replicas(const Experiment& experiment, Setting& devices) {
  Names names;
  const auto add = [&](const Setting& name) {
    const size_t before = names.size();
    for (const Device& device : experiment.devices) {
      if (!device.group.empty() && device.group == name.text()) names.push_back(device.name);
    }
    if (names.size() > before) return;
    check_device_name(experiment, name);
    names.push_back(name.text());
  };
  if (devices.is_scalar()) {
    add(devices);
  } else {
    std::ranges::for_each(devices.items(), add);
  }
  if (names.empty()) throw devices.fault(Code::placement, "the stage has no device");
  if (experiment.clients) check_with_clients(experiment, *experiment.clients, devices, names);
  if (names.size() > 1) check_replicas(experiment, devices, names);
  return names;
}

}  // namespace baton
