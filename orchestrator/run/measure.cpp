#include "baton/orchestrator/run/measure.h"

#include "baton/orchestrator/run/scratch_folder.h"
#include "baton/orchestrator/run/session.h"

namespace baton {

Measurement measure(const ExperimentFile& file, const Listening& listening, Observer& observer,
                    const StopSource& stop) {
  const ScratchFolder folder;
  std::shared_ptr<const ScheduledExperiment> scheduled;
  const auto prepare = [&](const Descriptions& descriptions, Observer& told) {
    Experiment experiment = file.read(told, cancellable_reading(descriptions, stop));
    scheduled =
        std::make_shared<ScheduledExperiment>(std::move(experiment), RunSchedule::Purpose::training, told);
    return SessionStart{scheduled};
  };
  Outcome outcome = run_on_devices(file.outline(), folder.path(), listening, {.only_measures = true},
                                   {.prepare = prepare}, observer, stop);
  return {.scheduled = scheduled, .offers = std::move(outcome.offers), .fleet = std::move(outcome.fleet)};
}

}  // namespace baton
