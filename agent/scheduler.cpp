#include "baton/agent/scheduler.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "baton/protocol/mesh.h"

namespace baton {
namespace {

bool per_micro_batch(Pass pass) { return pass == Pass::forward || pass == Pass::backward; }

}  // namespace

Scheduler::Scheduler(const Plan& plan, std::string device)
    : device_(std::move(device)),
      stage_devices_(plan.stage_devices),
      optimizers_(plan.optimizers),
      clip_norm_(plan.clip_norm),
      updating_stages_(plan.updating_stages.begin(), plan.updating_stages.end()),
      sequence_(plan.first_sequence),
      feeds_(plan.feeding.has_value()) {
  for (const int stage : updating_stages_) updating_devices_.insert(stage_devices_.at(stage));
  for (const StageProgram& program : plan.stages) {
    StageState& stage = stages_.emplace_back(StageState{program.index, program.in_flight});
    for (const Graph& graph : program.graphs) {
      Outline& outline = stage.graphs.emplace_back(Outline{graph.lanes, graph.micro_batches()});
      const Tasks tasks(graph);
      for (const Pass pass : {Pass::prepare, Pass::forward, Pass::backward, Pass::finish}) {
        for (int lane = 0; lane < std::ssize(graph.lanes); ++lane) {
          Needs& needs = outline.tasks[{pass, lane}] = {tasks.at(pass, lane).empty()};
          for (const TensorId id : tasks.at(pass, lane).inputs)
            needs.inputs.push_back(graph.tensors[id].name);
        }
      }
    }
  }
}

void Scheduler::add(const Order& order) {
  const bool known = std::ranges::all_of(stages_, [&](const StageState& stage) {
    return order.graph >= 0 && order.graph < std::ssize(stage.graphs);
  });
  if (known && (!order.trains || order.rates.size() == optimizers_.groups.size()) &&
      order.sequence >= sequence_)
    orders_.emplace(order.sequence, order);
}

void Scheduler::add(TensorValue tensor) {
  if (tensor.sequence < sequence_) return;
  inbox_[{tensor.sequence, tensor.stage, tensor.micro_batch}].emplace(std::move(tensor.name),
                                                                      std::move(tensor.value));
}

void Scheduler::add(const Norms& norms) {
  if (norms.sequence >= sequence_) norms_[norms.sequence].emplace(norms.stage, norms.squared);
}

bool Scheduler::may_start(const StageState& stage, const Outline& graph, Pass pass) {
  const int forwards = stage.count(Pass::forward);
  const int backwards = stage.count(Pass::backward);
  if (stage.count(Pass::prepare) == 0) return pass == Pass::prepare;
  if (pass == Pass::forward) return forwards < graph.micro_batches && forwards - backwards < stage.in_flight;
  if (pass == Pass::backward) return backwards < forwards;
  return pass == Pass::finish && backwards == graph.micro_batches && stage.count(Pass::finish) == 0;
}

std::optional<TaskJob> Scheduler::try_task(StageState& stage, Pass pass, const Order& order,
                                           bool& progressed) {
  const Outline& graph = stage.graphs[order.graph];
  if (!may_start(stage, graph, pass)) return std::nullopt;
  const int micro_batch = per_micro_batch(pass) ? stage.count(pass) : kOncePerStep;
  const int lane = per_micro_batch(pass) ? locate_micro_batch(graph.lanes, micro_batch).lane : 0;
  const Needs& needs = graph.tasks.at({pass, lane});
  if (needs.empty) {
    end_task(stage, pass, {});
    progressed = true;
    return std::nullopt;
  }
  TensorMap& arrived = inbox_[{sequence_, stage.index, micro_batch}];
  if (!std::ranges::all_of(needs.inputs, [&](const std::string& name) { return arrived.contains(name); }))
    return std::nullopt;

  TaskJob job{sequence_, stage.index, {order.graph, order.step, pass, micro_batch}};
  for (const std::string& name : needs.inputs) job.inputs[name] = arrived[name];
  // A data field can be an input of both passes.
  const Names& later = graph.tasks.at({Pass::backward, lane}).inputs;
  for (const std::string& name : needs.inputs) {
    if (pass != Pass::forward || std::ranges::count(later, name) == 0) arrived.erase(name);
  }
  running_ = {&stage, pass};
  return job;
}

std::optional<Job> Scheduler::next() {
  for (auto found = orders_.find(sequence_); found != orders_.end(); found = orders_.find(sequence_)) {
    const Order& order = found->second;
    if (feeds_ && !fed_) return FeedJob{order};
    bool progressed = false;
    for (const Pass pass : {Pass::prepare, Pass::backward, Pass::finish, Pass::forward}) {
      for (auto stage = stages_.rbegin(); stage != stages_.rend() && !progressed; ++stage) {
        if (auto job = try_task(*stage, pass, order, progressed)) return *std::move(job);
      }
    }
    if (progressed) continue;
    if (!std::ranges::all_of(stages_, [](const StageState& stage) { return stage.count(Pass::finish) == 1; }))
      break;
    if (order.trains && !updated_ && updating_devices_.contains(device_)) {
      if (norms_[sequence_].size() < updating_stages_.size()) break;
      SquaredNorms all;
      for (const auto& entry : norms_[sequence_]) all.insert(entry.second.begin(), entry.second.end());
      report_.gradient_norm = total_norm(all);
      if (std::isfinite(report_.gradient_norm)) {
        return UpdateJob{order.graph, group_updates(optimizers_, order.rates, all, clip_norm_)};
      }
    }
    if (order.snapshot) return SaveJob{order.step, order.retained_step};
    end_order();
  }
  return std::nullopt;
}

void Scheduler::deliver(std::vector<TensorValue> tensors) {
  for (TensorValue& tensor : tensors) {
    if (const std::string& to = stage_devices_[tensor.stage]; to != device_) {
      outgoing_.push_back({to, std::move(tensor)});
    } else {
      add(std::move(tensor));
    }
  }
}

void Scheduler::finish(Fed fed) {
  deliver(std::move(fed.sends));
  report_.metrics.merge(fed.counts);
  fed_ = true;
}

void Scheduler::finish(TaskDone done) {
  deliver(std::move(done.sends));
  for (TensorValue& tensor : done.results) outgoing_.push_back({kOrchestrator, std::move(tensor)});
  report_.metrics.merge(done.metrics);
  end_task(*running_.first, running_.second, done.norms);
}

void Scheduler::finish(const Updated& /*updated*/) { updated_ = true; }

void Scheduler::finish(const Saved& /*saved*/) { end_order(); }

void Scheduler::end_task(StageState& stage, Pass pass, const SquaredNorms& norms) {
  ++stage.done.at(static_cast<size_t>(pass));
  if (pass != Pass::finish || !orders_.at(sequence_).trains || !updating_stages_.contains(stage.index))
    return;
  const Norms message{sequence_, stage.index, norms};
  add(message);
  for (const std::string& to : updating_devices_) {
    if (to != device_) outgoing_.push_back({to, message});
  }
}

void Scheduler::end_order() {
  report_.sequence = sequence_;
  updated_ = fed_ = false;
  outgoing_.push_back({kOrchestrator, std::exchange(report_, {})});
  orders_.erase(sequence_);
  norms_.erase(sequence_);
  std::erase_if(inbox_, [&](const auto& entry) { return std::get<0>(entry.first) == sequence_; });
  for (StageState& stage : stages_) stage.done = {};
  ++sequence_;
}

}  // namespace baton
