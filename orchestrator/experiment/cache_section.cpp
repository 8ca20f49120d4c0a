// A model's `cache` key: which terms take their targets from a cache instead of the live teacher.
#include <algorithm>
#include "baton/engine/base/units.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

struct Limits {
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;
  SourceLocation where;
};

std::optional<Limits> read_limits(Experiment& experiment, const std::string& model) {
  Setting* entry = experiment.document.at("models").find(model);
  Setting* cache = entry == nullptr ? nullptr : entry->find("cache");
  if (cache == nullptr || (cache->is_scalar() && !cache->boolean())) return std::nullopt;
  if (cache->is_scalar()) cache->assign(Setting::map());
  cache->allow({"memory", "disk"});
  return Limits{cache->get("memory", "256MiB").bytes(), cache->get("disk", "8GiB").bytes(), cache->where()};
}

/// Why the part's outputs for a sample may differ from one epoch to the next; empty if they cannot.
std::string why_it_varies(const Part& part) {
  if (part.changes()) return "its weights change as the run goes on";
  for (const Transform& transform : part.transforms) {
    const bool is_read = std::ranges::any_of(
        part.input_fields, [&](const auto& entry) { return entry.second == transform.field; });
    if (is_read && transform.is_random)
      return fmt::format("{} makes its input differ from one epoch to the next", transform.name);
  }
  return "";
}

}  // namespace

void plan_cache(Experiment& experiment, Phase& phase) {
  Objective& objective = phase.objective;
  std::optional<Limits> tightest;
  const auto decline = [&](const Limits& limits, const Loss& loss, const std::string& why) {
    experiment.warnings.push_back(
        {limits.where, fmt::format("the loss '{}' gets no cache, because {}", loss.name, why)});
  };
  for (const Part& part : objective.parts) read_limits(experiment, part.name);
  for (Loss& loss : objective.losses) {
    std::optional<Limits> limits;
    std::string obstacle;
    for (const Loss::Target& target : loss.targets) {
      const std::optional<Limits> own = read_limits(experiment, target.tensor.model);
      const std::string why =
          own ? why_it_varies(*objective.find_part(target.tensor.model)) : "it has no 'cache'";
      if (own) limits = own;
      if (!why.empty())
        obstacle = fmt::format("of '{}': {}",
                               target.tensor.is_field ? target.tensor.name : target.tensor.model, why);
    }
    if (!experiment.owned.empty()) obstacle = "the orchestrator would hold an output for each owned sample";
    if (experiment.clients) obstacle = "the run has clients";
    if (!limits) continue;
    if (!obstacle.empty()) decline(*limits, loss, obstacle);
    loss.is_cached = obstacle.empty();
    if (loss.is_cached && (!tightest || limits->memory_bytes < tightest->memory_bytes)) tightest = limits;
  }
  if (!tightest) return;
  const Graph sample = objective.build_targets({{1, 1}});
  double bytes = 0;
  for (const Output& output : sample.outputs)
    bytes += static_cast<double>(sample.type(output.tensor).bytes()) *
             static_cast<double>(objective.data.samples());
  phase.cache_spills = bytes > static_cast<double>(tightest->memory_bytes);
  if (!phase.cache_spills || bytes <= static_cast<double>(tightest->disk_bytes)) return;
  for (Loss& loss : objective.losses) {
    if (std::exchange(loss.is_cached, false))
      decline(*tightest, loss,
              fmt::format("it would take {}, and 'disk' allows {}", format_bytes(bytes),
                          format_bytes(static_cast<double>(tightest->disk_bytes))));
  }
}

}  // namespace baton
