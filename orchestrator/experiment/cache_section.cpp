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

/// Why the part's outputs for a sample may differ from one epoch to the next. Nothing if they cannot.
std::optional<std::string> why_it_varies(const Part& part) {
  if (part.changes()) return "its weights change as the run goes on";
  for (const Transform& transform : part.transforms) {
    const bool is_read = std::ranges::any_of(
        part.input_fields, [&](const auto& entry) { return entry.second == transform.field; });
    if (is_read && transform.is_random)
      return fmt::format("{} makes its input differ from one epoch to the next", transform.name);
  }
  return std::nullopt;
}

/// What the targets of one loss allow.
struct CacheRequest {
  /// Set if the model of some target asks for a cache.
  std::optional<Limits> limits;
  /// Set if the loss cannot have one.
  std::optional<std::string> obstacle;
};

CacheRequest read_cache_request(Experiment& experiment, const Objective& objective, const Loss& loss) {
  CacheRequest request;
  for (const Loss::Target& target : loss.targets) {
    const TensorName& tensor = target.tensor;
    std::optional<std::string> why = "it has no 'cache'";
    if (const std::optional<Limits> limits = read_limits(experiment, tensor.model)) {
      request.limits = limits;
      why = why_it_varies(*objective.find_part(tensor.model));
    }
    if (why)
      request.obstacle = fmt::format("of '{}': {}", tensor.is_field ? tensor.name : tensor.model, *why);
  }
  if (!experiment.owned.empty())
    request.obstacle = "the orchestrator would hold an output for each owned sample";
  if (experiment.clients) request.obstacle = "the run has clients";
  return request;
}

}  // namespace

void plan_cache(Experiment& experiment, Phase& phase) {
  Objective& objective = phase.objective;
  std::optional<Limits> tightest;
  const auto decline = [&](const Limits& limits, const Loss& loss, const std::string& why) {
    experiment.warnings.push_back(
        {limits.where, fmt::format("the loss '{}' gets no cache, because {}", loss.name, why)});
  };
  // Every model's `cache` key is checked, even if no loss has that model as its target.
  for (const Part& part : objective.parts) read_limits(experiment, part.name);
  for (Loss& loss : objective.losses) {
    const auto [limits, obstacle] = read_cache_request(experiment, objective, loss);
    if (!limits) continue;
    if (obstacle) decline(*limits, loss, *obstacle);
    loss.is_cached = !obstacle;
    if (loss.is_cached && (!tightest || limits->memory_bytes < tightest->memory_bytes)) tightest = limits;
  }
  if (!tightest) return;
  if (!objective.data.lengths.empty())
    experiment.warnings.push_back(
        {tightest->where,
         "with a cache, every batch is padded to the whole 'sequence_length', so keep that short"});
  const Graph sample = objective.build_targets({{1, 1}});
  double bytes = 0;
  for (const Output& output : sample.outputs)
    bytes += static_cast<double>(sample.type(output.tensor).bytes()) *
             static_cast<double>(objective.data.samples());
  phase.cache_spills = bytes > static_cast<double>(tightest->memory_bytes);
  if (!phase.cache_spills || bytes <= static_cast<double>(tightest->disk_bytes)) return;
  for (Loss& loss : objective.losses) {
    if (!loss.is_cached) continue;
    loss.is_cached = false;
    decline(*tightest, loss,
            fmt::format("it would take {}, and 'disk' allows {}", format_bytes(bytes),
                        format_bytes(static_cast<double>(tightest->disk_bytes))));
  }
}

}  // namespace baton
