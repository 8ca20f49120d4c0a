#include "baton/orchestrator/run/train.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/coordinator/checkpoint_state.h"
#include "baton/orchestrator/experiment/exposures.h"
#include "baton/orchestrator/experiment/resume.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/launch/descriptions.h"
#include "baton/orchestrator/privacy/draws.h"
#include "baton/orchestrator/records/run_files.h"
#include "baton/orchestrator/run/recorder.h"
#include "baton/orchestrator/run/session.h"
#include "baton/orchestrator/run/sites.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

void check_supplied_rule(const Experiment& experiment) {
  const AggregationRule rule = experiment.clients ? experiment.clients->aggregation : AggregationRule{};
  const bool is_named = rule.kind == AggregationRule::Kind::supplied;
  if (is_named && !rule.user_rule)
    throw error(Code::usage, "'aggregate: supplied' needs the program that has the rule")
        .hint("start or resume the run from Python, as baton.run(..., aggregate=RULE)");
  const bool is_control = experiment.clients && experiment.clients->control != Clients::Control::none;
  if (!is_named && rule.user_rule && !is_control)
    throw error(Code::usage,
                "a rule is supplied, but the experiment does not say 'clients.aggregate: supplied'");
}

/// One call of train(). Its experiment is read at once if no owner has to be asked, and otherwise in the
/// session.
class Trainer {
 public:
  Trainer(const TrainingOptions& options, const StopSource& stop)
      : options_(options),
        folder_(options.folder),
        stop_(stop),
        goes_on_(options.resumes && RunFolder::holds_a_run(folder_)),
        disk_(folder_ / "checkpoints") {
    result_.folder = folder_;
  }

  TrainingResult run(Observer& observer);

 private:
  void check_folder() const;
  void load_checkpoint(Observer& observer);
  /// With these descriptions, and for the other owners with the stored ones.
  Experiment read_with(const Descriptions& descriptions, Observer& observer) const;
  void read(const Descriptions& descriptions, Observer& observer);
  void store(const Experiment& experiment, const Descriptions& descriptions);
  void note_news_of_sites(const Experiment& experiment, int64_t step, Recorder& recorder,
                          Observer& observer) const;
  SessionStart regroup(const Descriptions& news, const Checkpoint& from, Recorder& recorder,
                       Observer& observer);
  bool has_finished() const;
  /// Returns whether it resumes a run that has nothing left to do, and if so puts that in the result.
  bool notice_that_it_has_finished();
  void check_checkpoint() const;
  void begin(Recorder& recorder, Observer& observer) const;
  Outcome run_session(Outline outline, Observer& observer);

  const TrainingOptions& options_;
  ExperimentFile file_ = options_.experiment;
  const fs::path& folder_;
  const StopSource& stop_;
  const double start_ms_ = monotonic_ms();
  /// There is a run in the folder, and this call resumes it.
  const bool goes_on_;
  std::unique_ptr<FileLock> lock_;
  FolderDisk disk_;
  CheckpointStore store_{disk_};
  Checkpoint checkpoint_;
  /// What owners have said, in earlier starts too, so that a run can go on without one that has left.
  Descriptions stored_descriptions_;
  std::optional<StoredPreparation> stored_preparation_;
  TrainingResult result_;
};

void Trainer::check_folder() const {
  if (options_.resumes && fs::exists(folder_ / "events.jsonl") && !RunFolder::is_starting(folder_)) {
    throw error(Code::file, "cannot resume the run in {}: its experiment.yaml or sources.json is missing",
                folder_.string());
  }
  if (!result_.scheduled) {
    check_folder_is_free(folder_, {}, {options_.experiment.path});
    return;
  }
  const Experiment& experiment = result_.scheduled->experiment;
  std::vector<fs::path> inputs = inputs_of(experiment.document);
  inputs.push_back(options_.experiment.path);
  check_folder_is_free(folder_, names_of(experiment.objective.parts), inputs);
}

void Trainer::load_checkpoint(Observer& observer) {
  std::vector<Warning> warnings;
  checkpoint_ = store_.load(warnings).value_or(Checkpoint{});
  for (const Warning& warning : warnings) observer.on_warning(warning);
}

Experiment Trainer::read_with(const Descriptions& descriptions, Observer& observer) const {
  ReadOptions reading = cancellable_reading(descriptions, stop_);
  reading.descriptions.insert(stored_descriptions_.begin(), stored_descriptions_.end());
  reading.stored = stored_preparation_;
  if (reading.stored) reading.stored->agreement.draws = read_draws(folder_).reserved;
  return file_.read(observer, reading);
}

void Trainer::store(const Experiment& experiment, const Descriptions& descriptions) {
  for (const OwnedBlock& owned : experiment.owned) {
    if (!descriptions.contains(owned.device)) continue;
    store_description(folder_, owned.device, owned.request, descriptions.at(owned.device));
    stored_descriptions_[owned.device] = descriptions.at(owned.device);
  }
}

// Before the sources are written, so that a crash in between cannot leave a change unrecorded.
void Trainer::note_news_of_sites(const Experiment& experiment, int64_t step, Recorder& recorder,
                                 Observer& observer) const {
  for (const RunEvent& event : news_of_sites(experiment, folder_, step)) {
    recorder.record(0, event);
    observer.on_report(event);
  }
}

SessionStart Trainer::regroup(const Descriptions& news, const Checkpoint& from, Recorder& recorder,
                              Observer& observer) {
  stored_preparation_ = read_sources(folder_).preparation();
  // The user's own file may have been edited since the start.
  file_ = {.path = folder_ / "experiment.yaml", .rule = file_.rule};
  // The experiment's warnings have been shown.
  Observer silent;
  const auto scheduled =
      std::make_shared<ScheduledExperiment>(read_with(news, silent), RunSchedule::Purpose::training, silent);
  const Experiment& experiment = scheduled->experiment;
  check_same_run(experiment, folder_);
  BATON_CHECK(experiment.steps() == result_.scheduled->experiment.steps());
  const CheckpointState fitted(experiment, from);
  note_news_of_sites(experiment, from.step, recorder, observer);
  store(experiment, news);
  recorder.regroup(experiment);
  result_.earlier_readings.push_back(std::exchange(result_.scheduled, scheduled));
  return {scheduled, from};
}

void Trainer::read(const Descriptions& descriptions, Observer& observer) {
  Experiment experiment = read_with(descriptions, observer);
  check_supplied_rule(experiment);
  if (goes_on_) check_same_run(experiment, folder_);
  check_draws_of_sizes(experiment.agreement);
  result_.scheduled =
      std::make_shared<ScheduledExperiment>(std::move(experiment), RunSchedule::Purpose::training, observer);
  if (!goes_on_) check_folder();
}

bool Trainer::has_finished() const {
  const Experiment& experiment = result_.scheduled->experiment;
  const Json summary = RunFolder::read_summary(folder_);
  const bool has_weights = std::ranges::all_of(experiment.objective.parts, [&](const Part& part) {
    return !part.changes() || !experiment.has_common_model() ||
           fs::exists(folder_ / (part.name + ".safetensors"));
  });
  return has_weights && summary.value("status", "") == "finished" &&
         (summary["steps"] == experiment.steps() || summary.value("stopped_early", Json()) == true);
}

bool Trainer::notice_that_it_has_finished() {
  if (!goes_on_ || !has_finished()) return false;
  result_.was_finished = true;
  result_.status.last_step.step = RunFolder::read_summary(folder_).at("steps");
  return true;
}

void Trainer::check_checkpoint() const {
  const Experiment& experiment = result_.scheduled->experiment;
  if (checkpoint_.step > experiment.steps()) {
    throw error(Code::value, "the run has already done {} steps, but the experiment now has only {}",
                checkpoint_.step, experiment.steps());
  }
  if (checkpoint_.step == 0 && RunFolder::read_summary(folder_).value("status", "") == "finished") {
    throw error(Code::data, "the finished run in {} has no sound checkpoint to go on from", folder_.string())
        .hint("start a new run with this one as its model's 'run'");
  }
  if (experiment.dp)
    check_draws(folder_, experiment.dp->is_of_samples(), checkpoint_.step,
                experiment.dp->releases_until(checkpoint_.step));
  // The coordinator would find a misfit too, but only after the folder's records have been taken back.
  const CheckpointState fitted(experiment, checkpoint_);
}

void Trainer::begin(Recorder& recorder, Observer& observer) const {
  if (goes_on_) note_news_of_sites(result_.scheduled->experiment, checkpoint_.step, recorder, observer);
  recorder.begin(result_.scheduled->experiment);
  observer.on_training({.schedule = result_.scheduled->schedule,
                        .status = recorder.status(),
                        .device_lines = [&monitor = recorder.monitor()] { return monitor.panel(); }});
}

Outcome Trainer::run_session(Outline outline, Observer& observer) {
  // The ports are taken first, so that a run which cannot listen leaves no folder.
  Recorder recorder(options_, start_ms_);
  Session session(std::move(outline), folder_, options_.listening);
  observer.on_start();
  if (!goes_on_) {
    make_folder(folder_);
    lock_ = lock_run_folder(folder_);
    // Another run may have begun there while the data was read.
    check_folder();
    RunFolder::mark_as_starting(folder_);
  }
  recorder.open(checkpoint_.step);
  if (result_.scheduled) begin(recorder, observer);

  const auto note = [&](const RunEvent& event) {
    recorder.record(0, event);
    observer.on_report(event);
  };
  const Address& page = recorder.monitor().address();
  note({.kind = EventKind::serving, .detail = fmt::format("http://{}/metrics", page.text())});
  Invitation invitation = session.publish();
  invitation.page = page;
  if (!invitation.links.empty())
    recorder.monitor().show_links([folder = folder_, devices = keys_of(invitation.links)] {
      Json links = Json::object();
      for (const std::string& device : devices) {
        if (const std::optional<JoinLink> link = valid_join_link(folder, device))
          links[device] = {{"url", link->url}, {"code", link->code}};
      }
      return links;
    });
  note({.kind = EventKind::listening, .detail = invitation.address.text()});
  observer.on_listening(invitation);
  if (goes_on_) note({.kind = EventKind::resumed, .step = checkpoint_.step});

  const SessionHooks hooks{
      .prepare =
          [&](const Descriptions& descriptions, Observer& queued) {
            if (!result_.scheduled) {
              read(descriptions, queued);
              // Only an error can end the session here. It tells the owners why they may go.
              if (notice_that_it_has_finished()) throw error(Code::usage, "the run has already finished");
              check_checkpoint();
              store(result_.scheduled->experiment, descriptions);
              begin(recorder, queued);
            }
            return SessionStart{result_.scheduled, std::move(checkpoint_)};
          },
      .record = [&](double time_s, const Report& report) { recorder.record(time_s, report); },
      .conclude =
          [&](const Outcome& outcome, Observer& queued) {
            if (!result_.was_finished) recorder.conclude(outcome, session.dropped_frames(), result_, queued);
          },
      .regroup = [&](const Descriptions& news, const Checkpoint& from,
                     Observer& queued) { return regroup(news, from, recorder, queued); },
      .export_model =
          [&](const TensorMap& weights) {
            return export_for_sites(result_.scheduled->experiment, folder_, weights, stop_);
          },
      .store = &store_};
  Outcome outcome =
      session.run({.profiles = options_.profiles, .traces = options_.traces}, hooks, observer, stop_);
  recorder.monitor().see_off();
  return outcome;
}

TrainingResult Trainer::run(Observer& observer) {
  if (goes_on_) {
    lock_ = lock_run_folder(folder_);
    // A folder of a newer format is refused before anything else is read.
    RunFolder::read_summary(folder_);
    stored_preparation_ = read_sources(folder_).preparation();
  } else {
    check_folder();
  }
  Outline outline = options_.experiment.outline(stored_preparation_);
  if (goes_on_) stored_descriptions_ = take_stored_descriptions(folder_, outline);
  if (outline.questions.empty()) read({}, observer);
  if (result_.scheduled && notice_that_it_has_finished()) return std::move(result_);
  if (goes_on_) load_checkpoint(observer);
  if (result_.scheduled) check_checkpoint();
  stop_.throw_if_requested();
  Outcome outcome = run_session(std::move(outline), observer);
  if (!result_.was_finished) result_.outcome = std::move(outcome);
  return std::move(result_);
}

}  // namespace

fs::path run_folder_of(const TrainingOptions& options) {
  if (!options.folder.empty()) return options.folder;
  const fs::path& file = options.experiment.path;
  if (options.resumes) {
    fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
    if (file.filename() == "experiment.yaml" && RunFolder::holds_a_run(folder)) return folder;
    throw error(Code::usage, "--resume needs the run's folder")
        .hint("add --out DIR, or run DIR/experiment.yaml");
  }
  const std::string stem =
      fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", file.stem().string(), fmt::localtime(std::time(nullptr)));
  // A run makes its folder only once its data is read, and another thread may ask meanwhile.
  static std::mutex mutex;
  static std::set<fs::path> given;
  const std::scoped_lock lock(mutex);
  fs::path folder = stem;
  for (int count = 2; fs::exists(folder) || !given.insert(fs::absolute(folder)).second; ++count)
    folder = fmt::format("{}-{}", stem, count);
  return folder;
}

TrainingResult train(TrainingOptions options, Observer& observer, const StopSource& stop) {
  options.folder = run_folder_of(options);
  return Trainer(options, stop).run(observer);
}

}  // namespace baton
