#include "baton/agent/worker/kernel_times.h"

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

/// A graph of one node.
Graph alone(const Graph& graph, Node node) {
  Graph single{.lanes = graph.lanes};
  for (TensorId& input : node.inputs) input = single.add_tensor(graph.tensors[input]);
  single.add_node(std::move(node));
  return single;
}

}  // namespace

KernelTimes::Times KernelTimes::read() const {
  Times times;
  std::ifstream words(file_);
  std::string header;
  words >> header;
  if (header != kHeader) return times;
  uint64_t key = 0;
  double seconds = 0;
  while (words >> key >> seconds) {
    // No kernel takes no time, so the file is damaged from here on.
    if (seconds <= 0) break;
    times[key] = seconds;
  }
  if (times.size() > kMostEntries) times.clear();
  return times;
}

void KernelTimes::write(const Times& times) const {
  std::string text = fmt::format("{}\n", kHeader);
  for (const auto& [key, seconds] : times) text += fmt::format("{} {:.4e}\n", key, seconds);
  std::ofstream(file_) << text;
}

// The longest kernel has the least noise, but it must be short enough to time again and again.
void KernelTimes::choose_sample(const Graph& kernels, const std::vector<double>& seconds) {
  sample_.reset();
  for (size_t index = 0; index < seconds.size(); ++index) {
    const bool is_better =
        seconds[index] <= kLongestSampleS && (!sample_ || seconds[index] > sample_->seconds);
    if (is_better) sample_ = Sample{alone(kernels, kernels.nodes[index]), seconds[index]};
  }
}

double KernelTimes::pace_under_load(Profiler& profiler) const {
  if (!sample_) return 1;
  const auto timing = profiler.time(sample_->graph, sample_->graph.nodes[0], kPaceBudgetMs);
  // The mean, because it shows what other programs take from this one.
  return timing ? timing->mean_s / sample_->seconds : 1;
}

double KernelTimes::pace_against_file(Profiler& profiler) const {
  // Within this factor, a difference from the stored times is chance.
  constexpr double kChance = 1.5;
  if (!sample_) return 1;
  const auto timing = profiler.time(sample_->graph, sample_->graph.nodes[0], 0);
  const double pace = timing ? timing->least_s / sample_->seconds : 1;
  return pace < kChance && pace > 1 / kChance ? 1 : pace;
}

Profile KernelTimes::measure(const Probe& probe, Backend& backend, int threads, size_t most_bytes,
                             const std::function<void()>& tick) {
  Profiler profiler(backend, most_bytes, tick);
  Profile profile{.backend = std::string(backend.name()), .threads = threads};
  if (probe.kernels.nodes.empty()) {
    profile.pace = pace_under_load(profiler);
    return profile;
  }
  const Checksum platform = Checksum().add(
      fmt::format("usual {} {} {} {}", BATON_VERSION, backend.arithmetic(), backend.processor(), threads));
  // A step gets a kernel's mean time, and not its best. But by the clock, the mean would include the turns of
  // all agents that are measured on these cores at once.
  const auto usual_s = threads == 1 && backend.memory() == nullptr ? &Timing::own_s : &Timing::least_s;
  Times times = read();
  const size_t stored = times.size();
  for (const Node& node : probe.kernels.nodes) {
    tick();
    const uint64_t key = Checksum(platform).add(kernel_signature(probe.kernels, node)).value();
    if (!times.contains(key)) {
      // A kernel that needs too much memory gives no timing.
      if (const auto timing = profiler.time(probe.kernels, node, 0))
        times[key] = std::max((*timing).*usual_s, 1e-9);
    }
    profile.seconds.push_back(times.contains(key) ? times[key] : NAN);
  }
  if (times.size() > stored) write(times);
  choose_sample(probe.kernels, profile.seconds);
  if (stored > 0) profile.pace = pace_against_file(profiler);
  for (const OptimizerGroups::Group& group : probe.optimizers.groups) {
    // The other groups differ from their model's only in numbers.
    if (group.is_whole_model())
      profile.update_s = std::max(profile.update_s, profiler.time_update_s(group.optimizer));
  }
  for (const Primitive& primitive : all_primitives()) {
    if (!backend.supports(primitive.name)) profile.lacks.emplace_back(primitive.name);
  }
  profile.free_bytes =
      backend.memory() == nullptr ? available_memory_bytes() : backend.memory()->free_bytes();
  return profile;
}

}  // namespace baton
