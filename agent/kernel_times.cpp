#include "baton/agent/kernel_times.h"

#include <cmath>
#include <fstream>
#include "baton/engine/base/checksum.h"

#include "baton/engine/graph/primitive.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/profiler.h"

namespace baton {
namespace {

constexpr std::string_view kHeader = "baton-times-1";
constexpr size_t kMostEntries = 100'000;
constexpr double kLongestSampleS = 0.01;
constexpr double kPaceBudgetMs = 30;

Graph alone(const Graph& graph, Node node) {
  Graph single{.lanes = graph.lanes};
  for (TensorId& input : node.inputs) input = single.add_tensor(graph.tensors[input]);
  single.add_node(std::move(node));
  return single;
}

}  // namespace

std::map<uint64_t, double> KernelTimes::read() const {
  std::map<uint64_t, double> times;
  std::ifstream words(file_);
  if (std::string header; !(words >> header) || header != kHeader) return times;
  double seconds = 0;
  for (uint64_t key = 0; words >> key >> seconds && seconds > 0;) times[key] = seconds;
  if (times.size() > kMostEntries) times.clear();
  return times;
}

void KernelTimes::write(const std::map<uint64_t, double>& times) const {
  std::string text = fmt::format("{}\n", kHeader);
  for (const auto& [key, seconds] : times) text += fmt::format("{} {:.4e}\n", key, seconds);
  std::ofstream(file_) << text;
}

Profile KernelTimes::measure(const Probe& probe, Backend& backend, int threads, size_t most_bytes,
                             const std::function<void()>& tick) {
  Profiler profiler(backend, most_bytes);
  Profile profile{std::string(backend.name()), threads};
  const auto time_sample = [&](double budget_ms) {
    return sample_.nodes.empty() ? std::nullopt : profiler.time(sample_, sample_.nodes[0], budget_ms);
  };
  if (probe.kernels.nodes.empty()) {
    // The mean, because it shows what other programs take from this one.
    if (const auto timing = time_sample(kPaceBudgetMs)) profile.pace = timing->mean_s / sample_s_;
    return profile;
  }
  const Checksum platform =
      Checksum().add(fmt::format("{} {} {} {}", BATON_VERSION, backend.name(), backend.processor(), threads));
  std::map<uint64_t, double> times = read();
  const size_t known = times.size();
  sample_s_ = 0;
  for (const Node& node : probe.kernels.nodes) {
    tick();
    const uint64_t key = Checksum(platform).add(kernel_signature(probe.kernels, node)).value();
    if (const auto timing = times.contains(key) ? std::nullopt : profiler.time(probe.kernels, node, 0))
      times[key] = std::max(timing->least_s, 1e-9);
    const double seconds = profile.seconds.emplace_back(times.contains(key) ? times[key] : NAN);
    if (!(seconds > sample_s_ && seconds <= kLongestSampleS)) continue;
    sample_ = alone(probe.kernels, node);
    sample_s_ = seconds;
  }
  if (times.size() > known) write(times);
  // Within this factor, a difference from the stored times is chance.
  constexpr double kChance = 1.5;
  if (const auto timing = known > 0 ? time_sample(0) : std::nullopt)
    profile.pace = timing->least_s / sample_s_;
  if (profile.pace < kChance && profile.pace > 1 / kChance) profile.pace = 1;
  for (const OptimizerGroups::Group& group : probe.optimizers.groups)
    profile.update_s = std::max(profile.update_s, profiler.time_update_s(group.optimizer));
  for (const Primitive& primitive : all_primitives()) {
    if (!backend.supports(primitive.name)) profile.lacks.emplace_back(primitive.name);
  }
  profile.free_bytes =
      backend.memory() == nullptr ? available_memory_bytes() : backend.memory()->free_bytes();
  backend.forget_kernels();
  return profile;
}

}  // namespace baton
