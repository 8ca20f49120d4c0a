// Takes each order's samples from the data, and addresses them to the stages that read them.
#pragma once

#include "baton/engine/data/prefetcher.h"
#include "baton/engine/memory/recycling.h"
#include "baton/orchestrator/coordinator/work.h"
#include "baton/orchestrator/run/target_cache.h"
#include "baton/orchestrator/run/written_answers.h"

namespace baton {

class Feeder {
 public:
  /// The schedule must outlive it.
  Feeder(const RunSchedule& schedule, const Phase& phase);

  /// Waits for samples that are read from files. Those of the next items then load in the background.
  work::Batch load(const RunSchedule::Item& item, const std::vector<StageProgram>& stages,
                   const TargetCache* cache = nullptr, const std::optional<AnswerDraft>& written = {});
  /// In its place, for an item that draws a lot.
  work::Batch load_lot(const RunSchedule::Item& item, const std::vector<StageProgram>& stages,
                       const TargetCache* cache, const Secret& secret, uint64_t draw);

  WrittenAnswers& answers() { return answers_; }

 private:
  Prefetcher::Batch rows_of(const RunSchedule::Item& item);
  Prefetcher::Batch client_rows_of(const RunSchedule::Item& item);
  Prefetcher::Batch next_rows(const RunSchedule::Item& item, BatchOrder& order, int64_t number) const;
  void prefetch_after(const RunSchedule::Item& item);

  const RunSchedule& schedule_;
  const Experiment& experiment_;
  /// By source, and by client and source.
  std::vector<BatchOrder> orders_;
  std::vector<std::vector<BatchOrder>> client_orders_;
  /// A cache is filled with the samples in their own order.
  BatchOrder fill_order_;
  Prefetcher prefetcher_;
  WrittenAnswers answers_;
  /// The sizes of the last batch's tensors, which the next will probably have too.
  std::vector<RecycledSize> recycled_;
};

}  // namespace baton
