// The answers that models write during a phase, and the batches that they go into.
#pragma once

#include "baton/engine/data/prefetcher.h"
#include "baton/orchestrator/schedule/run_schedule.h"

namespace baton {

class WrittenAnswers {
 public:
  /// By the number of the sample.
  using Answers = std::map<int64_t, Ints>;

  /// The experiment and the phase must outlive it.
  WrittenAnswers(const Experiment& experiment, const Phase& phase) : experiment_(experiment), phase_(phase) {}

  /// What has to be written before the item can run with these samples, if anything.
  std::optional<AnswerDraft> draft_for(const RunSchedule::Item& item, const Prefetcher::Batch& samples) const;
  /// Puts the written answers into the batch's `loaded` fields, and returns its number of tokens. The
  /// teacher's answers stay known, so it writes each once.
  int64_t fill_in(const Prefetcher::Batch& samples, const std::optional<AnswerDraft>& written,
                  TensorMap& loaded);

  /// Those that the teacher has written for the training data. A kept cache holds them with its targets.
  Answers& of_training() { return taught_[kTraining]; }

 private:
  Source source_of(const Prefetcher::Batch& samples) const;

  const Experiment& experiment_;
  const Phase& phase_;
  BySource<Answers> taught_;
};

}  // namespace baton
