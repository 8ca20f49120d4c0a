#include "baton/agent/core/batch_progress.h"

#include <algorithm>
#include "baton/engine/graph/shared_sums.h"

namespace baton {
namespace {

/// A backward pass frees the memory of its micro-batch, and the stage before waits for it, so it goes before
/// a forward pass. Nobody waits for deferred work.
constexpr std::array kPassesByPriority = {Pass::prepare, Pass::backward, Pass::finish, Pass::forward,
                                          Pass::deferred};

bool has_all(const Inbox& inbox, int stage, int micro_batch, const Names& names) {
  const auto arrived = inbox.find({stage, micro_batch});
  return std::ranges::all_of(names, [&](const std::string& name) {
    return arrived != inbox.end() && arrived->second.contains(name);
  });
}

}  // namespace

std::optional<TaskJob> BatchProgress::next_task(const std::vector<StageOutline>& stages, const Order& order,
                                                Inbox& inbox, const Limits& limits) {
  const auto& batch = std::get<RunBatch>(order.work);
  if (!further_parts_.empty()) {
    TaskJob part = std::move(further_parts_.front());
    further_parts_.pop_front();
    return part;
  }
  while (const std::optional<Task> task = find_ready(stages, batch.graph, inbox, limits)) {
    begin(*task);
    // An empty task needs no job, but having begun it may let another run.
    if (task->outline(task->pass).is_empty) continue;
    TaskJob job{.sequence = order.sequence,
                .stage = task->stage->index,
                .call = {.graph = batch.graph,
                         .step = order.step,
                         .pass = task->pass,
                         .micro_batch = task->micro_batch,
                         .first_sample = batch.first_sample,
                         .rates = batch.update ? batch.update->rates : std::vector<double>(),
                         .turn = turn_of(*task)},
                .copy = order.copy,
                .profiles = order.profiles,
                .batch = batch.number,
                .is_last_batch = batch.is_last,
                .samples = batch.samples};
    for (int part = 1; part < task->outline(task->pass).parts; ++part)
      further_parts_.emplace_back(job).call.part = part;
    job.inputs = take_inputs(*task, inbox);
    return job;
  }
  return std::nullopt;
}

std::optional<TaskCall::Turn> BatchProgress::turn_of(const Task& task) {
  if (!task.stage->is_replicated || !is_per_micro_batch(task.pass)) return std::nullopt;
  const std::vector<int>& own = task.graph->micro_batches;
  const int lane_start =
      task.micro_batch - locate_micro_batch(task.graph->lanes, task.micro_batch).index_in_lane;
  const auto earlier = static_cast<int>(std::ranges::lower_bound(own, lane_start) - own.begin());
  return TaskCall::Turn{.in_lane = task.place - earlier,
                        .in_portion = task.micro_batch - task.graph->deal.portion_of(task.micro_batch).first,
                        .is_last = task.micro_batch == own.back()};
}

std::optional<SumJob> BatchProgress::next_sum(const std::vector<StageOutline>& stages, const Order& order,
                                              Inbox& inbox) {
  const int graph = std::get<RunBatch>(order.work).graph;
  for (const StageOutline& stage : stages) {
    const std::vector<Deal::Portion>& portions = stage.graphs[graph].deal.portions();
    for (const auto& [bucket, lane] : stage.graphs[graph].summed_buckets) {
      const auto first =
          static_cast<int>(std::ranges::find(portions, lane, &Deal::Portion::lane) - portions.begin());
      int& next = added_.try_emplace({stage.index, bucket}, first).first->second;
      SumJob job{.sequence = order.sequence,
                 .stage = stage.index,
                 .copy = order.copy,
                 .graph = graph,
                 .bucket = bucket,
                 .first_portion = next};
      TensorMap& arrived = inbox[{stage.index, kOncePerStep}];
      for (; next < std::ssize(portions) && portions[next].lane == lane; ++next) {
        auto slice = arrived.extract(partial_slice_name(next, bucket));
        if (slice.empty()) break;
        job.slices.push_back(std::move(slice.mapped()));
      }
      if (!job.slices.empty()) return job;
    }
  }
  return std::nullopt;
}

int BatchProgress::count_begun(int stage, Pass pass) const {
  const auto begun = begun_.find(stage);
  return begun == begun_.end() ? 0 : begun->second[pass];
}

bool BatchProgress::has_begun_all_forward(const std::vector<StageOutline>& stages, int graph) const {
  return std::ranges::all_of(stages, [&](const StageOutline& stage) {
    return has_begun(stage.index, Pass::prepare) &&
           count_begun(stage.index, Pass::forward) == std::ssize(stage.graphs[graph].micro_batches);
  });
}

bool BatchProgress::is_complete(const std::vector<StageOutline>& stages) const {
  return std::ranges::all_of(stages,
                             [&](const StageOutline& stage) { return has_begun(stage.index, Pass::finish); });
}

std::optional<BatchProgress::Task> BatchProgress::find_ready(const std::vector<StageOutline>& stages,
                                                             int graph, const Inbox& inbox,
                                                             const Limits& limits) {
  // Otherwise a run of backward passes would leave the later stages without work.
  if (gone_backward_ != nullptr) {
    if (std::optional<Task> task = ready_task(*gone_backward_, graph, Pass::forward, inbox)) return task;
  }
  for (const Pass pass : kPassesByPriority) {
    if (pass == Pass::finish && !limits.may_finish) continue;
    // Later stages come first, since they are closer to the loss, where a micro-batch turns back.
    for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
      if (limits.stages_in_use.contains(stage->index)) continue;
      if (std::optional<Task> task = ready_task(*stage, graph, pass, inbox)) return task;
    }
  }
  return std::nullopt;
}

std::optional<BatchProgress::Task> BatchProgress::ready_task(const StageOutline& stage, int graph, Pass pass,
                                                             const Inbox& inbox) {
  const GraphOutline& outline = stage.graphs[graph];
  const Begun& begun = begun_[stage.index];
  if (begun[pass] >= most_begun(pass, begun, static_cast<int>(outline.micro_batches.size()), stage.in_flight))
    return std::nullopt;
  Task task{.stage = &stage, .graph = &outline, .pass = pass};
  if (is_per_micro_batch(pass)) {
    // Micro-batches go in order, so that their gradients are summed in the same order on any placement.
    task.place = begun[pass];
    task.micro_batch = outline.micro_batches[task.place];
    task.lane = locate_micro_batch(outline.lanes, task.micro_batch).lane;
  }
  if (!has_all(inbox, stage.index, task.micro_batch, task.outline(pass).inputs)) return std::nullopt;
  return task;
}

// How often a pass may have begun by now, given how far the stage's other passes are.
int BatchProgress::most_begun(Pass pass, const Begun& begun, int micro_batches, int in_flight) {
  switch (pass) {
    case Pass::prepare:
      return 1;
    case Pass::forward:
      if (begun[Pass::prepare] == 0) return 0;
      // A micro-batch holds its activations until its deferred pass is done.
      return std::min(micro_batches, begun[Pass::deferred] + in_flight);
    case Pass::backward:
      return begun[Pass::forward];
    case Pass::deferred:
      return begun[Pass::backward];
    case Pass::finish:
      break;
  }
  // A replica may have no micro-batch at all in a short batch.
  return begun[Pass::prepare] == 1 && begun[Pass::deferred] == micro_batches ? 1 : 0;
}

void BatchProgress::begin(const Task& task) {
  Begun& begun = begun_[task.stage->index];
  ++begun[task.pass];
  if (task.pass == Pass::forward) gone_backward_ = nullptr;
  if (task.pass == Pass::backward && !task.outline(task.pass).is_empty) gone_backward_ = task.stage;
  // A backward pass with nothing deferred frees its place at once.
  const bool frees_place = task.pass == Pass::backward && begun[Pass::deferred] == task.place &&
                           task.outline(Pass::deferred).is_empty;
  if (frees_place) ++begun[Pass::deferred];
}

TensorMap BatchProgress::take_inputs(const Task& task, Inbox& inbox) {
  TensorMap& arrived = inbox[{task.stage->index, task.micro_batch}];
  TensorMap inputs;
  for (const std::string& name : task.outline(task.pass).inputs) inputs[name] = arrived[name];
  // A data field can be an input of several passes.
  const auto is_read_in = [&](Pass later, const std::string& name) {
    return is_per_micro_batch(task.pass) && later > task.pass &&
           std::ranges::count(task.outline(later).inputs, name) > 0;
  };
  for (const auto& entry : inputs) {
    if (!is_read_in(Pass::backward, entry.first) && !is_read_in(Pass::deferred, entry.first))
      arrived.erase(entry.first);
  }
  return inputs;
}

}  // namespace baton
