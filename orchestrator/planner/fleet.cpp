#include "baton/orchestrator/planner/fleet.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/graph/primitive.h"
#include "baton/engine/runtime/profiler.h"

namespace baton {
namespace {

constexpr LinkSpeed kOrdinaryLink{.bytes_per_s = 125e6, .latency_s = 2e-4};

double ordinary_seconds(const Graph& graph, const Node& node) {
  constexpr double kCallS = 1e-6;
  constexpr double kProductOperationsPerS = 80e9;
  constexpr double kElementsPerS = 8e9;
  return kCallS + (operation_count(graph, node) /
                   (node.primitive->cost != nullptr ? kProductOperationsPerS : kElementsPerS));
}

/// Agents that compute alike on this machine's processor differ only by the noise of their timings, which
/// would skew the cuts between them. So each takes the mean of all. What slows one of them is in its pace.
std::vector<double> timed_seconds(const Experiment& experiment, const Fleet& fleet, const Device& device) {
  const auto own = fleet.profiles.find(device.name);
  if (own == fleet.profiles.end()) return {};
  const Profile& profile = own->second;
  if (!device.is_local() || !runs_on_cpu(profile.backend) || experiment.is_in_group(device.name))
    return profile.seconds;
  std::vector<double> sums(profile.seconds.size());
  std::vector<double> counts(sums.size());
  for (const auto& [name, other] : fleet.profiles) {
    if (other.backend != profile.backend || other.threads != profile.threads ||
        !experiment.device(name).is_local())
      continue;
    for (size_t kernel = 0; kernel < std::min(sums.size(), other.seconds.size()); ++kernel) {
      if (!(other.seconds[kernel] > 0)) continue;
      sums[kernel] += other.seconds[kernel];
      ++counts[kernel];
    }
  }
  // A kernel that none could time stays without a number.
  std::ranges::transform(sums, counts, sums.begin(),
                         [](double sum, double count) { return count > 0 ? sum / count : NAN; });
  return sums;
}

}  // namespace

bool runs_on_cpu(const std::string& backend) {
  return backend == "auto" || std::ranges::count(backend_names(), backend) > 0;
}

Catalog::Catalog(const RunSchedule& schedule) {
  std::vector<const Graph*> graphs;
  for (const Segment& segment : schedule.segments()) {
    graphs.push_back(segment.graphs.data());
    if (const Segment* filling = schedule.filling(*segment.phase)) graphs.push_back(filling->graphs.data());
  }
  for (const Graph* graph : graphs) {
    for (const Node& node : graph->nodes) {
      if (node.lane > 0 || only_renames(*graph, node)) continue;
      const bool is_new = indices_.emplace(kernel_signature(*graph, node), kernels_.nodes.size()).second;
      if (!is_new) continue;
      Node alone{
          .primitive = node.primitive, .attributes = node.attributes, .lane = 0, .pass = Pass::forward};
      for (const TensorId id : node.inputs)
        alone.inputs.push_back(kernels_.add_tensor(
            {.type = graph->type(id), .role = Role::input, .lane = 0, .ready = Pass::forward}));
      kernels_.add_node(std::move(alone));
    }
  }
}

int Catalog::index_of(const Graph& graph, const Node& node) const {
  return indices_.at(kernel_signature(graph, node));
}

std::vector<double> Fleet::kernel_seconds(const Experiment& experiment, const Catalog& catalog,
                                          const Device& device) const {
  const Graph& kernels = catalog.kernels();
  std::vector<double> seconds = timed_seconds(experiment, *this, device);
  seconds.resize(kernels.nodes.size(), NAN);
  // A kernel too large to time is taken to run as far from an ordinary device as the others of its primitive.
  // Each primitive has the sums of its measured and its ordinary seconds. Null stands for all primitives.
  std::map<const Primitive*, std::pair<double, double>> sums;
  for (size_t i = 0; i < seconds.size(); ++i) {
    for (const Primitive* kind : {kernels.nodes[i].primitive, static_cast<const Primitive*>(nullptr)}) {
      if (!(seconds[i] > 0)) continue;
      sums[kind].first += seconds[i];
      sums[kind].second += ordinary_seconds(kernels, kernels.nodes[i]);
    }
  }
  sums.try_emplace(nullptr, 1, 1);
  for (size_t i = 0; i < seconds.size(); ++i) {
    const Node& node = kernels.nodes[i];
    const auto [measured, ordinary] = sums.at(sums.contains(node.primitive) ? node.primitive : nullptr);
    if (!(seconds[i] > 0)) seconds[i] = ordinary_seconds(kernels, node) * measured / ordinary;
  }
  return seconds;
}

double Fleet::pace(const Device& device) const {
  const auto profile = profiles.find(device.name);
  return profile == profiles.end() ? device.emulation.slowdown : profile->second.pace;
}

LinkSpeed Fleet::link(const Experiment& experiment, const Party& a, const Party& b) const {
  if (const auto found = links.find(std::minmax(a, b)); found != links.end()) return found->second;
  if (!a.is_orchestrator() && !b.is_orchestrator()) {
    // As if it went by way of the orchestrator.
    const LinkSpeed first = link(experiment, Party::orchestrator(), a);
    const LinkSpeed second = link(experiment, Party::orchestrator(), b);
    return {std::min(first.bytes_per_s, second.bytes_per_s), first.latency_s + second.latency_s};
  }
  const Emulation emulation = experiment.link_emulation(a, b);
  return {emulation.bytes_per_s > 0 ? std::min(emulation.bytes_per_s, kOrdinaryLink.bytes_per_s)
                                    : kOrdinaryLink.bytes_per_s,
          kOrdinaryLink.latency_s + (emulation.latency_ms / 1000)};
}

}  // namespace baton
