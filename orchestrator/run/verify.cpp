#include "baton/orchestrator/run/verify.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "baton/engine/base/checksum.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/runtime/backend.h"
#include "baton/orchestrator/experiment/resume.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/records/checksum_log.h"
#include "baton/orchestrator/records/run_folder.h"
#include "baton/orchestrator/run/scratch_folder.h"
#include "baton/orchestrator/run/session.h"

namespace baton {
namespace {

/// The run's checkpoints before some step, for reading.
class EarlierCheckpoints final : public Disk {
 public:
  EarlierCheckpoints(const std::filesystem::path& folder, int64_t before)
      : disk_(folder / "checkpoints"), before_(before) {}

  Names list() override {
    Names names = disk_.list();
    std::erase_if(names, [&](const std::string& name) { return step_of_any_file(name) >= before_; });
    return names;
  }
  Safetensors read(const std::string& name) override { return disk_.read(name); }
  void write(const std::string& /*name*/, const Safetensors& /*content*/) override {}
  void remove(const std::string& /*name*/) override {}

 private:
  FolderDisk disk_;
  int64_t before_;
};

/// The newest sound one before that step, or else the start.
Checkpoint checkpoint_before(const std::filesystem::path& folder, int64_t step, Observer& observer) {
  EarlierCheckpoints disk(folder, step);
  std::vector<Warning> warnings;
  Checkpoint checkpoint = CheckpointStore(disk).load(warnings).value_or(Checkpoint{});
  for (const Warning& warning : warnings) observer.on_warning(warning);
  return checkpoint;
}

/// Where a tensor comes in a step: the activations in their order, the loss, the external errors, the
/// gradients.
constexpr int kLossRank = 1;
std::pair<int, int64_t> place_in_step(const std::string& name) {
  const std::optional<CutName> cut = CutName::parse(name);
  if (!cut) return {kLossRank + 3, 0};
  if (cut->kind == CutName::Kind::value) return {kLossRank - 1, -1};
  const int64_t id = std::strtoll(cut->subject.c_str(), nullptr, 10);
  if (cut->kind == CutName::Kind::error) return {kLossRank + 1, id};
  return {cut->kind == CutName::Kind::gradient ? kLossRank + 2 : kLossRank - 1, id};
}

/// The device that computes every loss term. Empty if they are on several, or if a teacher's cache comes
/// between.
std::string device_of_losses(const Experiment& experiment, const Placement& placement) {
  std::set<std::string> devices;
  for (const Phase& phase : experiment.phases) {
    for (const Loss& loss : phase.objective.losses) {
      const auto stage = std::ranges::upper_bound(placement, loss.prediction.position, {}, &PlacedStage::end);
      devices.insert(loss.is_cached || stage == placement.end() ? "" : stage->device);
    }
  }
  return devices.size() == 1 ? *devices.begin() : "";
}

std::optional<Difference> first_difference(const Experiment& experiment, const LoggedStep& run,
                                           const LoggedStep& replay) {
  const bool has_same_cuts = run.placement == replay.placement;
  Names differing;
  for (const auto& [name, checksum] : run.checksums) {
    const auto own = replay.checksums.find(name);
    const bool is_comparable = has_same_cuts || !CutName::parse(name);
    if (is_comparable && own != replay.checksums.end() && own->second.value != checksum.value)
      differing.push_back(name);
  }
  const auto first = std::ranges::min_element(differing, {}, place_in_step);
  const bool comes_before_loss = first != differing.end() && place_in_step(*first).first < kLossRank;
  Difference difference{.step = run.step};
  if (run.loss != replay.loss && !comes_before_loss) {
    difference.tensor = "the loss";
    difference.device = device_of_losses(experiment, run.placement);
  } else if (first != differing.end()) {
    difference.tensor = CutName::parse(*first) ? fmt::format("'{}', which crosses a cut", *first)
                                               : fmt::format("the gradient of '{}'", *first);
    difference.device = run.checksums.at(*first).device;
  } else {
    return std::nullopt;
  }
  // The clients' checksums are summed.
  if (experiment.is_in_group(difference.device)) difference.device = experiment.clients->group;
  difference.is_group = experiment.clients && difference.device == experiment.clients->group;
  if (!has_same_cuts) difference.device.clear();
  return difference;
}

/// Takes the replay's checkpoints, and keeps only how one of them differs from the run's.
class ComparingDisk final : public Disk {
 public:
  explicit ComparingDisk(const Checkpoint& stored) : stored_(stored) {}

  Names list() override { return {}; }
  Safetensors read(const std::string& name) override { throw error(Code::internal, "{} was not kept", name); }
  void remove(const std::string& /*name*/) override {}
  void write(const std::string& name, const Safetensors& content) override {
    if (step_of_any_file(name) != stored_.step) return;
    for (const auto& [key, tensor] : content.tensors) {
      if (key == kClientFilesKey) continue;
      const auto found = stored_.state.find(key);
      const bool agrees = found != stored_.state.end() &&
                          Checksum().add(found->second).value() == Checksum().add(tensor).value();
      if (!agrees && !difference)
        difference = Difference{stored_.step, fmt::format("'{}' in the checkpoint", key)};
    }
    has_compared = true;
  }

  /// The session's threads write these, so they are read after it has ended.
  bool has_compared = false;
  std::optional<Difference> difference;

 private:
  const Checkpoint& stored_;
};

/// Thrown to end a session whose replay has seen enough.
Error replay_is_over() { return error(Code::usage, "the replay is over"); }

Error stretched_schedule(int64_t step) {
  return error(
             Code::unsupported,
             "step {} cannot be replayed, since its learning rate followed the length that the run had then",
             step)
      .hint("replay only steps from after the run was made longer, without --from-start");
}

class Replay {
 public:
  Replay(const VerificationOptions& options, Observer& observer, const StopSource& stop)
      : folder_(options.folder),
        observer_(observer),
        stop_(stop),
        newest_(checkpoint_before(folder_, INT64_MAX, observer)) {
    if (!options.from_start) start_ = checkpoint_before(folder_, newest_.step, observer);
    const int64_t most =
        options.steps > 0 ? std::min(options.steps, INT64_MAX - start_.step) : INT64_MAX - start_.step;
    logged_ = read_logged_steps(folder_, start_.step, start_.step + most);
    // Owners come first, since their runs have no checksums either.
    read_experiment();
    if (!logged_.contains(start_.step + 1)) {
      throw error(Code::data, "the run in {} has no checksums of step {}", folder_.string(), start_.step + 1)
          .hint("it has not come that far, or an earlier release of Baton did that step");
    }
    result_.first_step = start_.step + 1;
    for (result_.last_step = result_.first_step; logged_.contains(result_.last_step + 1);)
      ++result_.last_step;
    result_.inexact_because = inexact_reason();
    read_log(folder_ / "metrics.jsonl", [&](const Json& line) {
      if (line.contains("lr") && logged_.contains(line.at("step"))) rates_[line["step"]] = line["lr"];
      return true;
    });
  }

  Verification run() {
    const Placement& first = logged_.at(result_.first_step).placement;
    replay(first);
    // Only with the cuts of that very step can the fault be traced to one device.
    if (result_.difference && logged_.at(result_.difference->step).placement != first) {
      const Verification found = result_;
      result_.last_step = found.difference->step;
      replay(logged_.at(result_.last_step).placement);
      if (!result_.difference || result_.difference->step != found.difference->step) result_ = found;
    }
    return result_;
  }

 private:
  void read_experiment() {
    const ExperimentFile file{folder_ / "experiment.yaml"};
    ReadOptions reading = cancellable_reading({}, stop_);
    reading.stored = read_sources(folder_).preparation();
    if (file.outline(reading.stored).questions.empty()) experiment_ = file.read(observer_, reading);
    if (experiment_ && experiment_->dp)
      throw error(Code::unsupported, "the run in {} is private, so it has kept no checksums of its steps",
                  folder_.string());
    if (!experiment_ || !reports_checksums(*experiment_)) {
      throw error(Code::unsupported,
                  "the run in {} cannot be replayed here, since data or weights stay on its devices",
                  folder_.string())
          .hint("run 'baton-agent selftest' on each device");
    }
    if (experiment_->clients && experiment_->clients->aggregation.kind == AggregationRule::Kind::supplied)
      throw error(Code::unsupported, "the run in {} cannot be replayed here, since its rule is a program's",
                  folder_.string());
    const Sources stored = read_sources(folder_);
    for (const auto& [name, checksum] : sources_of(*experiment_).checksums) {
      if (!stored.checksums.contains(name) || stored.checksums.at(name) != checksum)
        throw error(Code::data, "the run in {} cannot be replayed, since the content of {} has changed",
                    folder_.string(), name);
    }
  }

  /// As if this replay were a part of the run. A run that is not over has no summary to say it.
  std::string inexact_reason() const {
    RunStatus status;
    status.platforms = {make_backend("cpu", 1)->arithmetic()};
    read_log(folder_ / "events.jsonl", [&](const Json& line) {
      if (line.at("event") == to_string(EventKind::platform))
        status.platforms.insert(line.value("detail", ""));
      return true;
    });
    const std::string reason = status.inexact_reason(*experiment_);
    return reason.empty() ? RunFolder::read_summary(folder_).value("inexact_because", "") : reason;
  }

  void compare(const StepReport& step, const Placement& placement) {
    LoggedStep replayed = logged_form(step, placement);
    // Processors differ in the bits of a NaN.
    if (!std::isfinite(step.loss + step.gradient_norm)) replayed.checksums.clear();
    result_.difference = first_difference(*experiment_, logged_.at(step.step), replayed);
  }

  /// The run's experiment with these stages, all on this machine and undisturbed.
  Experiment local_experiment(const Placement& placement) const {
    Experiment experiment = *experiment_;
    experiment.faults.clear();
    // The teacher is replayed too.
    for (Phase& phase : experiment.phases) phase.cache.folder.clear();
    if (!experiment.clients) experiment.recovery.checkpoint_every = newest_.step;
    if (!experiment.clients) {
      experiment.placement = placement;
      experiment.devices.clear();
      for (const PlacedStage& stage : placement) {
        if (stage.end < 0 || stage.end > std::ssize(experiment.objective.model.operations))
          throw error(Code::data, "{} has a stage that is not of this model",
                      (folder_ / kChecksumFile).string());
        if (std::ranges::count(experiment.devices, stage.device, &Device::name) == 0)
          experiment.devices.push_back({.name = stage.device});
      }
    }
    for (Device& device : experiment.devices)
      device = {.name = device.name, .backend = "cpu", .group = device.group};
    return experiment;
  }

  void replay(const Placement& placement) {
    result_.difference.reset();
    const auto scheduled = std::make_shared<ScheduledExperiment>(local_experiment(placement),
                                                                 RunSchedule::Purpose::training, observer_);
    Placement placed;
    // A session that ends still hands over the reports that it has.
    bool is_over = false;
    bool has_failed = false;
    const auto record = [&](double /*time_s*/, const Report& report) {
      if (is_over || has_failed) return;
      if (const auto* planned = std::get_if<Planned>(&report)) placed = planned->placement;
      // If the run has a checkpoint of the last step, the replay goes on until it has written its own.
      const bool awaits_checkpoint = result_.last_step == newest_.step;
      const auto* event = std::get_if<RunEvent>(&report);
      is_over = awaits_checkpoint && event != nullptr && event->kind == EventKind::checkpoint &&
                event->step >= newest_.step;
      if (const auto* step = std::get_if<StepReport>(&report);
          step != nullptr && step->step <= result_.last_step) {
        has_failed = rates_.contains(step->step) && rates_.at(step->step) != step->rate;
        if (has_failed) throw stretched_schedule(step->step);
        compare(*step, placed);
        is_over = result_.difference || (step->step == result_.last_step && !awaits_checkpoint);
      }
      if (is_over) throw replay_is_over();
    };
    const ScratchFolder scratch;
    ComparingDisk disk(newest_);
    CheckpointStore store(disk);
    const SessionHooks hooks{.prepare =
                                 [&](const Descriptions&, Observer&) {
                                   return SessionStart{scheduled, start_};
                                 },
                             .record = record,
                             .store = &store};
    try {
      run_on_devices(outline_with(scheduled->experiment, {}), scratch.path(), {}, {}, hooks, observer_,
                     stop_);
    } catch (const Error&) {
      if (!is_over) throw;
    }
    result_.has_compared_weights = disk.has_compared && newest_.step <= result_.last_step;
    const bool is_first = !result_.difference || newest_.step < result_.difference->step;
    if (result_.has_compared_weights && disk.difference && is_first) result_.difference = disk.difference;
  }

  std::filesystem::path folder_;
  Observer& observer_;
  const StopSource& stop_;
  Checkpoint newest_;
  Checkpoint start_;
  std::map<int64_t, LoggedStep> logged_;
  std::map<int64_t, double> rates_;
  std::optional<Experiment> experiment_;
  Verification result_;
};

}  // namespace

Verification verify_run(const VerificationOptions& options, Observer& observer, const StopSource& stop) {
  RunFolder::require_run(options.folder);
  return Replay(options, observer, stop).run();
}

}  // namespace baton
