// The keys of `train` that act on the validation data: `early_stopping`, `keep_best` and `watch`.
#include <algorithm>
#include "baton/engine/model/scores.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {

void read_watch(Experiment& experiment) {
  for (size_t phase = 0; phase + 1 < experiment.phases.size(); ++phase) {
    for (const std::string& key : kWatchKeys) {
      if (const Setting* stated = phase_setting(experiment, phase).at("train").find(key))
        throw stated->fault(Code::key, "only the last phase can have '{}'", key);
    }
  }
  Setting& train = phase_setting(experiment, experiment.phases.size() - 1).at("train");
  Setting* stopping = train.find("early_stopping");
  if (stopping != nullptr && stopping->is_scalar()) {
    // `true` stands for the defaults, and `false` for no early stopping.
    if (stopping->boolean()) {
      stopping->assign(Setting::map());
    } else {
      stopping = nullptr;
    }
  }
  if (stopping == nullptr && (train.find("keep_best") == nullptr || !train.at("keep_best").boolean())) {
    if (const Setting* score = train.find("watch"))
      throw score->fault(Code::key, "'watch' needs 'early_stopping' or 'keep_best'");
    return;
  }
  const Setting& cause = stopping == nullptr ? train.at("keep_best") : *stopping;
  if (experiment.validation.samples() == 0)
    throw cause
        .fault(Code::data,
               "'{}' needs validation data, since choosing by the test data would flatter its score",
               cause.key())
        .hint("add 'validation: 0.1' to the data");
  if (experiment.withholds_scores[kValidation])
    throw cause
        .fault(Code::value, "'{}' chooses by scores of private data, which the privacy budget does not cover",
               cause.key())
        .hint("validate on public files, or accept that with 'privacy.dp.release_scores: true'");
  const Phase& phase = experiment.phases.back();
  if (phase.students.empty()) return;
  // Scoring no samples gives the names of the scores that can be watched.
  const Scores scores =
      Scorer(phase.objective).finish([](const std::string&, const Loss&) { return 0; })[phase.students[0]];
  const bool keeps_weights = std::ranges::any_of(experiment.placement, &PlacedStage::keeps_weights);
  Watch watch{.score = train.get("watch", "loss").choice(keys_of(scores.figures())),
              .keeps_best = train.get("keep_best", !keeps_weights).boolean()};
  if (watch.keeps_best && keeps_weights)
    throw train.at("keep_best")
        .fault(Code::value,
               "'keep_best' stores the best weights with the orchestrator, which a stage with keep_weights "
               "forbids");
  if (stopping != nullptr) {
    watch.patience = stopping->allow({"patience", "min_delta"}).get("patience", 3).integer();
    watch.min_delta = stopping->get("min_delta", 0).number(kNonNegative);
  }
  experiment.watch = watch;
}

}  // namespace baton
