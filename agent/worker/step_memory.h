// Remembers the tasks of a stage's step, so that one which went wrong can be run again to find the cause.
#pragma once

#include "baton/agent/core/jobs.h"

namespace baton {

class StepMemory {
 public:
  /// A step whose inputs take more than this is not remembered.
  StepMemory(int64_t most_bytes, bool has_norms) : most_bytes_(most_bytes), has_norms_(has_norms) {}

  /// Takes a task that has just run, and what it gave.
  void add(const TaskJob& job, const TaskDone& done);
  /// Once the step's last task has run: the cause, if any of its results was not finite. Forgets the step.
  std::optional<NonFinite> finish(Stage& stage);
  /// From now on it remembers no inputs.
  void give_up() { most_bytes_ = 0; }

 private:
  int64_t most_bytes_;
  bool has_norms_;
  int64_t sequence_ = -1;
  int64_t finished_steps_ = 0;
  std::vector<std::pair<TaskCall, TensorMap>> tasks_;
  int64_t bytes_ = 0;
  bool has_gone_wrong_ = false;
  /// An attention mask that crosses a cut looks wrong at every step, so fruitless searches are limited.
  int fruitless_searches_ = 0;
};

}  // namespace baton
