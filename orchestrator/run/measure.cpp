#include "baton/orchestrator/run/measure.h"

#include "baton/engine/formats/file.h"
#include "baton/orchestrator/run/session.h"

namespace baton {
namespace {

/// Holds the token and the local agents' keys for as long as the call runs.
class ScratchFolder {
 public:
  ScratchFolder()
      : path_(std::filesystem::temp_directory_path() / fmt::format("baton-plan-{:016x}", random_number())) {
    make_folder(path_);
    std::filesystem::permissions(path_, std::filesystem::perms::owner_all);
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace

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
