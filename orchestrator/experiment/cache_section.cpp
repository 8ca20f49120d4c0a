// A model's `cache` key: which terms take their targets from a cache instead of the live teacher.
#include <algorithm>

#include "baton/engine/base/units.h"
#include "baton/engine/model/cache_layout.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

struct Limits {
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;
  SourceLocation where;
  /// Empty if the cache is not to outlive the run.
  std::filesystem::path folder;
};

std::optional<Limits> read_limits(Experiment& experiment, const std::string& model,
                                  const std::filesystem::path& folder) {
  Setting* entry = experiment.document.at("models").find(model);
  Setting* cache = entry == nullptr ? nullptr : entry->find("cache");
  if (cache == nullptr || (cache->is_scalar() && !cache->boolean())) return std::nullopt;
  if (cache->is_scalar()) cache->assign(Setting::map());
  cache->allow({"memory", "disk", "keep", "folder"});
  Limits limits{.memory_bytes = cache->get("memory", "256MiB").bytes(),
                .disk_bytes = cache->get("disk", "8GiB").bytes(),
                .where = cache->where()};
  if (!user_cache_folder().empty()) limits.folder = user_cache_folder() / "baton/teachers";
  if (Setting* stated = cache->find("folder")) limits.folder = read_path(*stated, folder);
  // The weights of a teacher that an earlier phase trains are not known until then.
  if (!cache->get("keep", true).boolean() || experiment.objective.find_part(model)->changes())
    limits.folder.clear();
  return limits;
}

/// Why the part's outputs for a sample may differ from one epoch to the next. Nothing if they cannot.
std::optional<std::string> why_it_varies(const Phase& phase, const Part& part) {
  if (phase.student_writer) return "with 'on_policy' it scores what the student has just written";
  if (phase.objective.mixing.is_on())
    return "mixup or cutmix makes its input differ from one epoch to the next";
  if (part.changes()) return "its weights change as the run goes on";
  for (const auto& entry : part.input_fields) {
    if (phase.objective.data.find(entry.second)->is_supplied())
      return "a program supplies its input, which may differ from one epoch to the next";
  }
  for (const Transform& transform : part.transforms) {
    const bool is_read = std::ranges::any_of(
        part.input_fields, [&](const auto& entry) { return entry.second == transform.field; });
    if (is_read && transform.is_random)
      return fmt::format("{} makes its input differ from one epoch to the next", transform.name);
  }
  return std::nullopt;
}

/// The tighter. A cache is kept only if each of its teachers allows that.
Limits joined_limits(const std::optional<Limits>& first, const Limits& second) {
  if (!first) return second;
  Limits joined = second.memory_bytes < first->memory_bytes ? second : *first;
  if (first->folder.empty() || second.folder.empty()) joined.folder.clear();
  return joined;
}

/// What the targets of one loss allow.
struct CacheRequest {
  /// Set if the model of some target asks for a cache.
  std::optional<Limits> limits;
  /// Set if the loss cannot have one.
  std::optional<std::string> obstacle;
};

CacheRequest read_cache_request(Experiment& experiment, const Phase& phase, const Loss& loss,
                                const std::filesystem::path& folder) {
  CacheRequest request;
  for (const Loss::Target& target : loss.targets) {
    const TensorName& tensor = target.tensor;
    std::optional<std::string> why = "it has no 'cache'";
    if (const std::optional<Limits> limits = read_limits(experiment, tensor.model, folder)) {
      request.limits = joined_limits(request.limits, *limits);
      why = why_it_varies(phase, *phase.objective.find_part(tensor.model));
    }
    if (why)
      request.obstacle = fmt::format("of '{}': {}", tensor.is_field ? tensor.name : tensor.model, *why);
  }
  const Field* input = phase.objective.data.find(kInputField);
  if (input != nullptr && input->is_padded() && loss.couples_samples())
    request.obstacle = "its target may include the padding, whose length differs from batch to batch";
  if (!experiment.owned.empty())
    request.obstacle = "the orchestrator would hold an output for each owned sample";
  if (experiment.clients) request.obstacle = "the run has clients";
  return request;
}

}  // namespace

void plan_cache(Experiment& experiment, Phase& phase, const std::filesystem::path& folder) {
  Objective& objective = phase.objective;
  std::optional<Limits> tightest;
  const auto decline = [&](const Limits& limits, const Loss& loss, const std::string& why) {
    experiment.warnings.push_back(
        {limits.where, fmt::format("the loss '{}' gets no cache, because {}", loss.name, why)});
  };
  // Every model's `cache` key is checked, even if no loss has that model as its target.
  for (const Part& part : objective.parts) read_limits(experiment, part.name, folder);
  for (Loss& loss : objective.losses) {
    const auto [limits, obstacle] = read_cache_request(experiment, phase, loss, folder);
    if (!limits) continue;
    if (obstacle) decline(*limits, loss, *obstacle);
    loss.is_cached = !obstacle;
    if (loss.is_cached) tightest = joined_limits(tightest, *limits);
  }
  if (!tightest) return;
  const auto bytes = static_cast<double>(CacheLayout(objective).bytes);
  phase.cache = {.spills = bytes > static_cast<double>(tightest->memory_bytes),
                 .folder = bytes <= static_cast<double>(tightest->disk_bytes) ? tightest->folder : "",
                 .folder_bytes = tightest->disk_bytes};
  if (!phase.cache.spills || bytes <= static_cast<double>(tightest->disk_bytes)) return;
  for (Loss& loss : objective.losses) {
    if (!loss.is_cached) continue;
    loss.is_cached = false;
    decline(*tightest, loss,
            fmt::format("it would take {}, and 'disk' allows {}", format_bytes(bytes),
                        format_bytes(static_cast<double>(tightest->disk_bytes))));
  }
}

}  // namespace baton
