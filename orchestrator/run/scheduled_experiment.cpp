#include "baton/orchestrator/run/scheduled_experiment.h"

#include "baton/orchestrator/experiment/yaml.h"
#include "baton/orchestrator/planner/custody.h"

namespace baton {

ScheduledExperiment::ScheduledExperiment(Experiment read, RunSchedule::Purpose purpose, Observer& observer)
    : experiment(std::move(read)), schedule(experiment, purpose), catalog(schedule) {
  std::vector<Warning> warnings;
  check_custody(schedule, catalog, warnings);
  for (const Warning& warning : warnings) observer.on_warning(warning);
}

ReadOptions cancellable_reading(Descriptions descriptions, const StopSource& stop) {
  return {.descriptions = std::move(descriptions),
          .before_each_file = [&stop] { stop.throw_if_requested(); }};
}

Setting ExperimentFile::document() const {
  if (!text) return load_document(path, overrides);
  Setting parsed = parse_yaml(*text, path.string());
  for (const std::string& assignment : overrides) apply_override(parsed, assignment);
  return parsed;
}

Outline ExperimentFile::outline(const std::optional<StoredPreparation>& stored) const {
  return read_outline(document(), path.parent_path(), stored);
}

Experiment ExperimentFile::read(Observer& observer, const ReadOptions& options) const {
  ReadOptions watched = options;
  watched.on_download = [&](const Download& download) {
    options.before_each_file();
    observer.on_download(download);
  };
  watched.supplies = supplies;
  watched.rule = rule;
  Experiment experiment = text ? read_experiment(document(), path.parent_path(), watched)
                               : load_experiment(path, overrides, watched);
  for (const Warning& warning : experiment.warnings) observer.on_warning(warning);
  return experiment;
}

}  // namespace baton
