#include "baton/orchestrator/experiment/replicated_stages.h"

#include <algorithm>

#include "baton/engine/graph/deal.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// Of the phase that has the most.
size_t most_groups(const Experiment& experiment) {
  size_t most = 0;
  for (const Phase& phase : experiment.phases) {
    const Training& training = phase.training;
    most = std::max(most,
                    Deal(split_batch(training.batching.batch_size, training.micro_batches)).groups().size());
  }
  return most;
}

void check_replicas(const Experiment& experiment, const Setting& devices, const Names& names) {
  if (const std::optional<std::string> obstacle = obstacle_to_replicas(experiment))
    throw devices.fault(Code::placement, "a stage cannot be replicated {}", *obstacle);
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1)
      throw devices.fault(Code::placement, "'{}' is listed twice", name);
    if (std::ranges::count(experiment.owned, name, &OwnedBlock::holder) > 0)
      throw devices.fault(Code::placement, "'{}' owns data, so its stages cannot be replicated", name)
          .hint("give it a stage of its own, and replicate the next");
  }
  if (most_groups(experiment) >= names.size()) return;
  int64_t enough = std::ssize(names);
  while (Deal({{1, static_cast<int>(enough)}}).groups().size() < names.size()) enough *= 2;
  throw devices
      .fault(Code::placement, "{} replicas need as many groups of micro-batches, but a batch has {}",
             names.size(), most_groups(experiment))
      .hint(fmt::format("set train.micro_batches to {}", enough));
}

}  // namespace

std::optional<std::string> obstacle_to_replicas(const Experiment& experiment) {
  if (experiment.clients) return "in a run with clients";
  if (experiment.dp) return "under differential privacy";
  if (std::ranges::any_of(experiment.phases, [](const Phase& phase) { return phase.training.is_async; }))
    return "in the asynchronous pipeline";
  return std::nullopt;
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
  if (names.size() > 1 || experiment.clients) check_replicas(experiment, devices, names);
  return names;
}

}  // namespace baton
